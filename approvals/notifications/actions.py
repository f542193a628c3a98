"""Changes to destinations. The ledger is told that an address or a secret changed, and never what it is."""

import base64
import os
from typing import Any

from django.conf import settings
from django.db import IntegrityError

from accounts.names import clean_name
from accounts.permissions import Actor, change_event, require_role
from approvals.notifications import outbox
from approvals.notifications.addresses import clean_address
from approvals.notifications.models import DECIDED, OPEN, Delivery, Destination, Kind, Notice, SlackApp
from custos.errors import Conflict, InvalidInput, NotFound
from custos_base.db import write
from ledger.recording import record


def add_destination(
    name: str, *, kind: str, address: str, group: str | None, tell_decisions: bool = False, by: Actor
) -> Destination:
    """`group` is empty for the calls that have none, and None for all calls."""
    require_role(by, "admin")
    if kind not in Kind.values:
        raise InvalidInput(f"The kinds are {', '.join(Kind.values)}.")
    destination = Destination(name=clean_name(name, "A destination's name"), kind=kind, group=group)
    address = clean_address(kind, address)
    _require_way_to_send(kind)
    with write():
        _save(destination)  # What is encrypted is bound to the row's id.
        destination.address = address
        if kind == Kind.WEBHOOK:
            destination.secret, destination.tell_decisions = os.urandom(32), tell_decisions
        destination.save()
        _record("add", destination, by)
    return destination


def change_destination(
    pk: int, *, name: str, address: str, group: str | None, tell_decisions: bool = False, by: Actor
) -> None:
    """An empty `address` keeps the present one."""
    with write():
        destination = locked_destination(pk, by)
        present = {
            "name": destination.name,
            "address": destination.readable_address,
            "group": destination.group,
            "tell_decisions": destination.tell_decisions,
        }
        wanted = {
            "name": clean_name(name, "A destination's name"),
            "address": clean_address(destination.kind, address) if address else present["address"],
            "group": group,
            "tell_decisions": tell_decisions and destination.kind == Kind.WEBHOOK,
        }
        if not (changed := [field for field in wanted if wanted[field] != present[field]]):
            return
        for field in changed:
            setattr(destination, field, wanted[field])
        if "address" in changed:
            destination.retry_at = 0
        _save(destination)
        if not destination.tell_decisions:
            Notice.objects.filter(destination=destination, delivery=None, reason=DECIDED).delete()
        if "group" in changed:
            outbox.withdraw(destination, "the destination's group was changed")
        _record("change", destination, by, changed=changed, previous_name=present["name"])


def switch_destination(pk: int, *, enabled: bool, by: Actor) -> None:
    with write():
        destination = locked_destination(pk, by)
        if destination.enabled != enabled:
            if enabled:
                _require_way_to_send(destination.kind)
            destination.enabled = enabled
            destination.save()
            outbox.withdraw(destination, "the destination was paused")
            _record("resume" if enabled else "pause", destination, by)


def replace_secret(pk: int, *, by: Actor) -> Destination:
    with write():
        destination = locked_destination(pk, by)
        if destination.kind != Kind.WEBHOOK:
            raise InvalidInput("Only a signed webhook has a secret.")
        destination.secret = os.urandom(32)
        destination.save()
        _record("secret", destination, by)
    return destination


def encoded_secret(destination: Destination) -> str:
    """As the libraries of Standard Webhooks take it."""
    return f"whsec_{base64.b64encode(destination.secret).decode()}"


def delete_destination(pk: int, *, by: Actor) -> None:
    with write():
        destination = locked_destination(pk, by)
        _record("delete", destination, by)
        destination.delete()


def send_test(pk: int, *, by: Actor) -> Delivery:
    with write():
        destination = locked_destination(pk, by)
        if destination.deliveries.filter(is_test=True, state__in=OPEN).exists():
            raise Conflict(
                "A test is already on its way. If it stays queued, check that a worker is running."
            )
        _record("test", destination, by)
        return destination.deliveries.create(is_test=True)


def locked_destination(pk: int, by: Actor) -> Destination:
    require_role(by, "admin")
    for destination in Destination.objects.shared().select_for_update().filter(pk=pk):
        return destination
    raise NotFound("There is no such destination.")


def _require_way_to_send(kind: str) -> None:
    if kind == Kind.EMAIL and not settings.CUSTOS_MAIL:
        raise Conflict("Set CUSTOS_SMTP_HOST for the server and its workers first, or no mail is sent.")
    if kind == Kind.SLACK_APP and not SlackApp.objects.exists():
        raise Conflict("Connect the Slack app first, on the Notifications page.")


def _save(destination: Destination) -> None:
    try:
        destination.save()
    except IntegrityError:
        raise Conflict(f"There is already a destination named {destination.name}.") from None


def _record(action: str, destination: Destination, by: Actor, **detail: Any) -> None:
    about = {"kind": str(destination.kind), "group": destination.group}
    record(change_event(f"destination.{action}", by=by, subject=destination.name, **about, **detail))
