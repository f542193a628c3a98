"""The admin API for notifications' destinations. No answer holds a URL, or a secret that was made earlier."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict

from accounts.api import Body, Number, endpoint
from accounts.models import ReviewGroup
from accounts.names import clean_name
from accounts.permissions import Actor, require_role
from approvals.notifications import actions
from approvals.notifications.delivery_log import with_latest_state
from approvals.notifications.models import Delivery, Destination, Kind
from custos.errors import InvalidInput, NotFound
from custos_base.db import write

DELIVERIES_PER_PAGE = 100
Address = Annotated[str, Meta(min_length=1)]


class DestinationInfo(Struct):
    name: str
    kind: str
    #: Mail addresses or a channel's ID. Of a URL only the host, since its path is often its password.
    address_hint: str
    #: The group whose calls it hears of. Empty means calls with no group, and null all calls.
    group: str | None
    tell_decisions: bool
    paused: bool
    #: How its last message went, as the `state` of a delivery.
    latest: str | None


class DestinationList(Struct):
    items: list[DestinationInfo]


class DestinationWithSecret(DestinationInfo):
    #: A webhook's messages are signed with it. Other kinds have none.
    secret: str | None


class NewDestination(Body):
    name: str
    #: `email`, `slack`, `slack_app` or `webhook`.
    kind: str
    address: Address
    group: str | None = ""
    tell_decisions: bool = False


class DestinationChange(Body):
    name: str | UnsetType = UNSET
    address: Address | UnsetType = UNSET
    group: str | UnsetType | None = UNSET
    tell_decisions: bool | UnsetType = UNSET
    paused: bool | UnsetType = UNSET


class DeliveryInfo(Struct):
    number: int
    is_test: bool
    calls: int
    #: `queued`, `sending`, `sent`, `partial`, `failed` or `skipped`.
    state: str
    attempts: int
    result: str
    created_at: datetime


class DeliveryList(Struct):
    items: list[DeliveryInfo]
    #: The `before` of the next page.
    next: int | None


class DeliveryPage(Body):
    before: Number | None = None


@endpoint("GET", "destinations")
def list_destinations(user: Actor) -> DestinationList:
    """List the destinations of notifications."""
    require_role(user, "admin")
    return DestinationList(list(map(_describe, with_latest_state())))


@endpoint("POST", "destinations", status=201)
def add_destination(user: Actor, body: NewDestination) -> DestinationWithSecret:
    """Add a destination. A webhook's secret is shown only in this answer."""
    require_role(user, "admin")
    _require_webhook_if(body.tell_decisions, body.kind)
    fields: dict[str, Any] = asdict(body) | {"group": _known_group(body.group)}
    return _with_secret(actions.add_destination(**fields, by=user))


@endpoint("POST", "destinations/<path:name>/test", status=202)
def send_test(user: Actor, name: str) -> DeliveryInfo:
    """Queue a test message. The destination's deliveries then show how it went."""
    return _delivery(actions.send_test(_for_admin(user, name).pk, by=user))


@endpoint("POST", "destinations/<path:name>/secret", status=201)
def replace_destination_secret(user: Actor, name: str) -> DestinationWithSecret:
    """Replace a webhook's secret. The new one is shown only in this answer."""
    return _with_secret(actions.replace_secret(_for_admin(user, name).pk, by=user))


@endpoint("GET", "destinations/<path:name>/deliveries")
def list_deliveries(user: Actor, name: str, query: DeliveryPage) -> DeliveryList:
    """List a destination's messages, newest first."""
    rows = _for_admin(user, name).deliveries.order_by("-pk")
    found = list((rows.filter(pk__lt=query.before) if query.before else rows)[: DELIVERIES_PER_PAGE + 1])
    page = found[:DELIVERIES_PER_PAGE]
    return DeliveryList(list(map(_delivery, page)), page[-1].pk if len(found) > len(page) else None)


@endpoint("GET", "destinations/<path:name>")
def show_destination(user: Actor, name: str) -> DestinationInfo:
    """Show one destination."""
    return _one(_for_admin(user, name))


@endpoint("PATCH", "destinations/<path:name>")
def change_destination(user: Actor, name: str, body: DestinationChange) -> DestinationInfo:
    """Change the fields that are given, or pause or resume a destination."""
    pk = _for_admin(user, name).pk
    with write():
        present = actions.locked_destination(pk, user)
        _require_webhook_if(body.tell_decisions is True, present.kind)
        group = present.group if body.group is UNSET else body.group
        actions.change_destination(
            pk,
            name=present.name if body.name is UNSET else body.name,
            address="" if body.address is UNSET else body.address,
            group=group if group == present.group else _known_group(group),
            tell_decisions=present.tell_decisions if body.tell_decisions is UNSET else body.tell_decisions,
            by=user,
        )
        if body.paused is not UNSET:
            actions.switch_destination(pk, enabled=not body.paused, by=user)
        return _one(present)


@endpoint("DELETE", "destinations/<path:name>")
def delete_destination(user: Actor, name: str) -> DestinationInfo:
    """Delete a destination. The answer is the destination as it was."""
    before = _one(destination := _for_admin(user, name))
    actions.delete_destination(destination.pk, by=user)
    return before


ENDPOINTS = [
    *(list_destinations, add_destination, send_test, replace_destination_secret, list_deliveries),
    *(show_destination, change_destination, delete_destination),
]


def _for_admin(user: Actor, name: str) -> Destination:
    require_role(user, "admin")
    name = clean_name(name, "A destination's name")
    if (destination := Destination.objects.shared().filter(name=name).first()) is None:
        raise NotFound(f"There is no destination named {name}.")
    return destination


def _known_group(group: str | None) -> str | None:
    """Refuse a group that the page would not offer, since its destination would hear of nothing."""
    if group and not ReviewGroup.objects.filter(name=(group := clean_name(group, "A group's name"))).exists():
        raise NotFound(f"There is no group named {group}.")
    return group


def _require_webhook_if(tell_decisions: bool, kind: str) -> None:
    if tell_decisions and kind != Kind.WEBHOOK:
        raise InvalidInput("Only a webhook can have `tell_decisions`.")


def _describe(each: Any) -> DestinationInfo:
    return DestinationInfo(
        each.name, each.kind, each.hint, each.group, each.tell_decisions, not each.enabled, each.latest
    )


def _one(destination: Destination) -> DestinationInfo:
    for found in with_latest_state().filter(pk=destination.pk):
        return _describe(found)
    raise NotFound("There is no such destination.")


def _with_secret(destination: Destination) -> DestinationWithSecret:
    secret = actions.encoded_secret(destination) if destination.kind == Kind.WEBHOOK else None
    return DestinationWithSecret(**asdict(_one(destination)), secret=secret)


def _delivery(row: Delivery) -> DeliveryInfo:
    return DeliveryInfo(row.pk, row.is_test, row.calls, row.state, row.attempts, row.result, row.created_at)
