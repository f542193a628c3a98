"""The queue of messages. A destination is sent one at a time, by whichever worker holds its lease."""

import time
from datetime import timedelta
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from accounts.models import User
from approvals.models import ASKED_IN_CLIENT, Approval
from approvals.notifications.models import (
    DECIDED,
    OPEN,
    Delivery,
    DeliveryStatus,
    Destination,
    Kind,
    Notice,
    SlackMessage,
)
from custos.evidence.records import admin_event
from custos_base.db import query, write
from ledger.recording import record


class Pace(NamedTuple):
    """So many messages at once, and then one every so many seconds, each about so many calls at most."""

    burst: int
    seconds: float
    calls: int


PACES: dict[str, Pace] = {
    Kind.EMAIL: Pace(3, 120, 20_000),
    Kind.SLACK: Pace(5, 30, 20_000),
    Kind.SLACK_APP: Pace(3, 1, 1),
    Kind.WEBHOOK: Pace(10, 1, 500),
}
#: Seconds before each further attempt.
BACKOFF = (5, 30, 120, 300, 900)
LEASE = timedelta(seconds=60)
LOG_AGE = timedelta(days=14)
LOG_LENGTH = 500
PRUNED_AT_ONCE = 500

#: A longer `Retry-After` counts as this.
MAX_RETRY_AFTER = 3600

_NOTE = f"""WITH told AS (
        SELECT id, tell_decisions FROM notifications_destination
        WHERE enabled AND assignee = '' AND ("group" IS NULL OR "group" = %s))
    INSERT INTO notifications_notice (destination_id, approval_id, reason)
    SELECT id, %s, %s FROM told UNION ALL SELECT id, %s, '{DECIDED}' FROM told WHERE tell_decisions"""


class Attempt(NamedTuple):
    state: DeliveryStatus
    result: str
    retry_after: float = 0  # seconds
    gone: bool = False  # The receiver asks for no more messages.
    posted: SlackMessage | None = None  # not yet saved


def note(approval: Approval, reason: str, **_: Any) -> None:
    """Leave a notice for each destination, in the transaction that holds or escalates the call."""
    if not approval.assignee:
        group = approval.escalate_group if reason == "escalated" else approval.group
        query(_NOTE, [group, approval.pk, reason, approval.pk])
    elif approval.assignee != ASKED_IN_CLIENT:
        _note_assigned(approval, reason)


def _note_assigned(approval: Approval, reason: str) -> None:
    """Mail the call's assignee. Of the shared destinations, only a program that resumes runs is told."""
    for destination in Destination.objects.filter(enabled=True, tell_decisions=True, group=None):
        Notice.objects.create(destination=destination, approval=approval, reason=DECIDED)
    if settings.CUSTOS_MAIL and mail_address(approval.assignee):
        # No name that an admin gives can start with a bracket.
        mailbox, _ = Destination.objects.get_or_create(
            name=f"({approval.assignee})", defaults={"kind": Kind.EMAIL, "assignee": approval.assignee}
        )
        Notice.objects.create(destination=mailbox, approval=approval, reason=reason)


def mail_address(username: str) -> str:
    """Return an active account's present address, or an empty string."""
    accounts = User.objects.filter(username=username, is_active=True)
    return accounts.values_list("email", flat=True).first() or ""


def _sendable() -> QuerySet[Notice]:
    """Return the notices that are in no message yet, less those that wait for their call's decision."""
    waits = Exists(Approval.objects.waiting().filter(pk=OuterRef("approval")))
    return Notice.objects.filter(~Q(reason=DECIDED) | ~waits, delivery=None)


def with_work() -> list[int]:
    """The destinations that may have something to send now. It only reads."""
    now = timezone.now()
    deliveries = Delivery.objects.filter(state__in=OPEN)
    due = set(deliveries.filter(due_at__lte=now).values_list("destination", flat=True))
    busy = deliveries.filter(state=DeliveryStatus.SENDING, due_at__gt=now).values_list(
        "destination", flat=True
    )
    noticed = Destination.objects.filter(Exists(_sendable().filter(destination=OuterRef("pk"))))
    return sorted(due.union(each.pk for each in noticed if _is_within_pace(each)).difference(busy))


def claim(destination_id: int) -> Delivery | None:
    """Lease the destination's next message to the caller."""
    with write():
        # Workers take turns on this row, so the second one finds the first one's lease.
        destination = (
            Destination.objects.select_for_update(skip_locked=True).filter(pk=destination_id).first()
        )
        if destination is None:
            return None
        now, deliveries = timezone.now(), destination.deliveries.filter(state__in=OPEN)
        if deliveries.filter(state=DeliveryStatus.SENDING, due_at__gt=now).exists():
            return None
        if _asked_to_wait(destination):
            deliveries = deliveries.filter(is_test=True)
        due = deliveries.filter(due_at__lte=now).select_for_update().order_by("-is_test", "due_at")
        if (delivery := due.first() or _gather(destination)) is None:
            return None
        delivery.destination = destination
        if delivery.state == DeliveryStatus.SENDING and _was_last_attempt(delivery):
            finish(delivery, Attempt(DeliveryStatus.FAILED, "the worker stopped while sending"))
            return None
        delivery.state, delivery.attempts, delivery.due_at = (
            DeliveryStatus.SENDING,
            delivery.attempts + 1,
            now + LEASE,
        )
        delivery.save()
        return delivery


def renew(delivery: Delivery) -> None:
    """Keep the lease on a message that is still being sent."""
    if delivery.due_at - timezone.now() < LEASE * 3 / 4:
        delivery.due_at = timezone.now() + LEASE
        with write():
            _leased(delivery).update(due_at=delivery.due_at)


def finish(delivery: Delivery, outcome: Attempt) -> None:
    """Log an attempt. A failed one is tried again while attempts are left."""
    again = outcome.state == DeliveryStatus.FAILED and not (outcome.gone or _was_last_attempt(delivery))
    asked = min(outcome.retry_after, MAX_RETRY_AFTER)
    due_at = timezone.now() + timedelta(seconds=max(BACKOFF[delivery.attempts - 1], asked) if again else 0)
    state = DeliveryStatus.QUEUED if again else outcome.state
    with write():
        # The destination's row is locked first, as in `claim`.
        destination = Destination.objects.select_for_update().filter(pk=delivery.destination_id).first()
        if outcome.posted:  # It is in Slack, whatever has become of the lease.
            outcome.posted.save(force_insert=True)
        if not (destination and _leased(delivery).update(state=state, due_at=due_at, result=outcome.result)):
            return
        if not again:
            Notice.objects.filter(delivery=delivery).delete()
        if bytes(destination.encrypted_address) != bytes(delivery.destination.encrypted_address):
            return  # What the earlier address answered says nothing of the new one.
        if asked > 0:
            destination.retry_at = time.time() + asked
            destination.save(update_fields=["retry_at"])
        if outcome.gone and destination.enabled:
            destination.enabled = False
            destination.save(update_fields=["enabled"])
            withdraw(destination, "the destination was paused")
            about = {"kind": str(destination.kind), "group": destination.group, "reason": "HTTP 410"}
            record(admin_event("destination.pause", by="(custos)", subject=destination.name, **about))


def withdraw(destination: Destination, why: str) -> None:
    """Give up what the destination, whose row the caller has locked, is still owed."""
    owed = destination.deliveries.filter(state__in=OPEN, is_test=False)
    owed.update(state=DeliveryStatus.SKIPPED, result=why)
    Notice.objects.filter(destination=destination).delete()


def prune() -> None:
    old = Q(created_at__lt=timezone.now() - LOG_AGE)
    for destination in Destination.objects.all():
        beyond = destination.deliveries.order_by("-pk").values_list("pk", flat=True)[
            LOG_LENGTH : LOG_LENGTH + 1
        ]
        over = destination.deliveries.exclude(state__in=OPEN).filter(old | Q(pk__lte=max(beyond, default=0)))
        while batch := list(over.values_list("pk", flat=True)[:PRUNED_AT_ONCE]):
            with write():
                Delivery.objects.filter(pk__in=batch).delete()
    # Left by a hold that was committing while its destination was deleted.
    orphans = Notice.objects.exclude(destination__in=Destination.objects.all())
    if orphans.exists():
        with write():
            orphans.delete()


def _leased(delivery: Delivery) -> QuerySet[Delivery]:
    """Empty if another worker has taken over after the lease ran out, or an admin has withdrawn it."""
    return Delivery.objects.filter(pk=delivery.pk, state=DeliveryStatus.SENDING, attempts=delivery.attempts)


def _was_last_attempt(delivery: Delivery) -> bool:
    return delivery.is_test or delivery.attempts > len(BACKOFF)


def _asked_to_wait(destination: Destination) -> bool:
    return 0 < destination.retry_at - time.time() <= MAX_RETRY_AFTER


def _is_within_pace(destination: Destination) -> bool:
    if _asked_to_wait(destination):
        return False
    pace = PACES[destination.kind]
    ahead = destination.paced_until - time.time()
    # Pacing never runs further ahead than one burst, unless the clock has been set back.
    return ahead <= (pace.burst - 1) * pace.seconds or ahead > (pace.burst + 1) * pace.seconds


def _gather(destination: Destination) -> Delivery | None:
    """All that has piled up becomes one message."""
    pace, loose = PACES[destination.kind], _sendable().filter(destination=destination)
    if not destination.enabled:
        loose.delete()
    elif destination.kind == Kind.SLACK_APP:  # Each call takes a turn, which a settled one must not use up.
        loose.exclude(_waits_for(destination)).delete()
    if not (_is_within_pace(destination) and loose.exists()):
        return None
    delivery = destination.deliveries.create()
    # A message has one type. A call's hold is told before its decision.
    undecided = loose.exclude(reason=DECIDED)
    oldest = (undecided if undecided.exists() else loose).order_by("pk").values("pk")[: pace.calls]
    Notice.objects.filter(pk__in=oldest).update(delivery=delivery)
    delivery.calls = delivery.notices.values("approval").distinct().count()
    # A message that will be skipped uses up nothing.
    if to_tell(delivery).exists():
        now = time.time()
        ahead = min(max(0.0, destination.paced_until - now), (pace.burst - 1) * pace.seconds)
        destination.paced_until = now + ahead + pace.seconds
        destination.save(update_fields=["paced_until"])
    return delivery


def to_tell(delivery: Delivery) -> QuerySet[Notice]:
    """A program hears of every call. People are spared those that no longer wait for them."""
    notices = delivery.notices.order_by("pk")
    if delivery.destination.kind == Kind.WEBHOOK:
        return notices
    return notices.filter(_waits_for(delivery.destination))


def _waits_for(destination: Destination) -> Exists:
    return Exists(destination.calls.waiting().filter(pk=OuterRef("approval")))
