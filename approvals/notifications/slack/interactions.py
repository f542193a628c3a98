"""What people do in Slack: press a button, or type `/custos`. Each function returns the reply to them."""

import re
from typing import Annotated

from django.conf import settings
from django.urls import reverse
from msgspec import Meta, Struct

from approvals import actions, payloads, voters
from approvals.models import State
from approvals.notifications.messages import escaped, inert
from approvals.notifications.models import SlackAccount
from approvals.notifications.slack import blocks
from approvals.notifications.slack.actions import link_account
from custos.errors import Forbidden, NotFound, RequestFailed

SlackId = Annotated[str, Meta(pattern=r"^[A-Z0-9]{2,40}\Z")]


class Identified(Struct):
    id: SlackId


class Button(Struct):
    action_id: actions.Choice
    #: The approval's id, and the hash of the arguments that the message showed.
    value: Annotated[str, Meta(pattern=r"^[0-9]{1,18} [!-~]+\Z")]


class Click(Struct):
    """The part of a `block_actions` payload that Custos reads."""

    user: Identified
    channel: Identified
    actions: tuple[Button]


class Command(Struct):
    """The part of a slash command's payload that Custos reads."""

    user_id: SlackId
    user_name: str = ""
    text: str = ""


def vote(click: Click) -> str:
    """Count a click as the linked user's vote. There is no reply where the changed message says it all."""
    account = SlackAccount.objects.filter(slack_id=click.user.id).select_related("user").first()
    if account is None:
        return f"That was not counted, because your Slack account is not linked. {_how_to_link()}"
    [button] = click.actions
    pk, args_hash = button.value.split()
    try:
        call = voters.access(account.user, int(pk))
        if button.action_id == "approve" and call.current_status == State.PENDING:
            actions.require_unchanged(call, args_hash)
            if obstacle := blocks.why_not_approvable(payloads.preview(call)):
                raise Forbidden(obstacle)
        call = actions.cast_vote(call.pk, button.action_id, by=account.user, args_hash=args_hash)
    except NotFound:
        return "That was not counted: this call is not for you or your groups."
    except RequestFailed as error:
        return _plain(f"That was not counted: {error}")
    return "Saved. The call still waits for another reviewer." if call.status == State.PENDING else ""


def run_command(command: Command) -> str:
    if not (found := re.fullmatch(r"\W*link\W+(\w+)\W*", command.text[:200], re.ASCII | re.IGNORECASE)):
        return _how_to_link()
    try:
        user = link_account(found[1], slack_id=command.user_id, slack_name=command.user_name[:100])
    except RequestFailed as error:
        return _plain(str(error))
    return _plain(f"Linked. Your clicks now count as the votes of {user} in Custos.")


def _how_to_link() -> str:
    page = settings.CUSTOS_PUBLIC_URL + reverse("notifications:slack_account")
    return f"To link it, <{page}|get a code in Custos>, and type `/custos link CODE` here."


def _plain(text: str) -> str:
    return escaped(inert(text, longest=500))
