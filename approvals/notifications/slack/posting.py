"""Posting a call's message, and changing it as the call changes."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec
from django.db.models import F
from django.utils import timezone

from approvals import models as approvals
from approvals.notifications import messages, outbox
from approvals.notifications.models import Delivery, DeliveryStatus, Destination, SlackApp, SlackMessage
from approvals.notifications.outbox import Attempt
from approvals.notifications.slack import api, blocks
from custos_base import encryption
from custos_base.db import write

UPDATED_AT_ONCE = 20
RETRY = timedelta(seconds=30)
#: How long after a call's deadline a change to its message is still tried.
GIVE_UP = timedelta(days=1)
_GONE = {"message_not_found", "channel_not_found", "cant_update_message", "edit_window_closed", "is_inactive"}


def prepare(delivery: Delivery) -> Callable[[], Attempt]:
    """Write the message. What is returned sends it, and needs no database."""
    destination = delivery.destination
    if (app := SlackApp.objects.first()) is None:
        return partial(Attempt, DeliveryStatus.FAILED, "no Slack app is connected")
    if delivery.is_test:
        return partial(_post, app, destination.address, {"text": messages.TEST}, None)
    if (notice := outbox.to_tell(delivery).select_related("approval__agent").first()) is None:
        return partial(Attempt, DeliveryStatus.SKIPPED, "no longer waiting for review")
    call = notice.approval
    fields = blocks.message_for(call, destination)
    row = SlackMessage(destination=destination, approval=call, revision=call.revision, digest=_digest(fields))
    return partial(_post, app, destination.address, fields, row)


def _post(app: SlackApp, channel: str, fields: dict[str, Any], row: SlackMessage | None) -> Attempt:
    try:
        answer = api.call(
            app, "chat.postMessage", channel=channel, unfurl_links=False, unfurl_media=False, **fields
        )
    except api.SlackFailed as error:
        return Attempt(DeliveryStatus.FAILED, str(error), error.retry_after)
    if row:
        row.channel, row.ts = answer["channel"], answer["ts"]
    return Attempt(DeliveryStatus.SENT, "Slack accepted it", posted=row)


def update_messages(app: SlackApp) -> float:
    """Change the messages whose calls have changed. Return the seconds for which Slack wants no more."""
    due = SlackMessage.objects.exclude(revision=F("approval__revision")).filter(due_at__lte=timezone.now())
    for message in due.select_related("approval__agent").order_by("due_at")[:UPDATED_AT_ONCE]:
        call, row = message.approval, SlackMessage.objects.filter(pk=message.pk)
        fields = blocks.message_for(call, _still_addressed(message))
        finished = call.status not in approvals.OPEN
        try:
            if _digest(fields) != message.digest:
                api.call(app, "chat.update", channel=message.channel, ts=message.ts, **fields)
        except api.SlackFailed as error:
            if error.retry_after:
                return min(error.retry_after, outbox.MAX_RETRY_AFTER)
            finished = error.code in _GONE or call.expires_at < timezone.now() - GIVE_UP
            changes: dict[str, Any] = {"due_at": timezone.now() + RETRY, "digest": ""}
        else:
            changes = {"revision": call.revision, "digest": _digest(fields)}
        with write():
            if finished:
                row.delete()
            else:
                row.update(**changes)
    return 0


def _still_addressed(message: SlackMessage) -> Destination | None:
    """Return the message's destination, unless it has since been paused, deleted or given another channel."""
    destination = Destination.objects.filter(pk=message.destination_id, enabled=True).first()
    return destination if destination and destination.readable_address == message.channel else None


def _digest(fields: dict[str, Any]) -> str:
    return encryption.blind_until_rotation(msgspec.json.encode(fields))
