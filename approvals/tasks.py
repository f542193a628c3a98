"""The worker's share: deadlines, escalation, erasure and the end of grants."""

from collections.abc import Callable

from django.utils import timezone

from approvals import bounds, grants, history, transitions
from approvals.models import OPEN, Approval, ApprovalQuerySet, HistoryEntry, Payload, State
from approvals.signals import needs_attention
from custos_base.db import write
from custos_base.sweeps import sweep

#: Rows to a transaction. Agents' calls wait for it on SQLite.
BATCH = 25


@sweep(every=1)
def keep_deadlines() -> None:
    now = timezone.now()
    _each(Approval.objects.filter(status__in=OPEN, expires_at__lte=now), transitions.expire_if_due)
    _each(Approval.objects.filter(status=State.PENDING, escalate_at__lte=now), _escalate)


@sweep(every=10)
def erase_arguments() -> None:
    """Of claimed calls. Those of a call that won't run are erased as it is settled."""
    due = Payload.objects.filter(erase_at__lte=timezone.now())
    while batch := list(due.values_list("pk", flat=True)[: BATCH * 10]):
        with write():
            Payload.objects.filter(pk__in=batch).delete()


@sweep(every=600)
def erase_denial_summaries() -> None:
    old = Approval.objects.filter(denial_stands=True, decided_at__lte=timezone.now() - bounds.SUMMARY_WINDOW)
    if (due := old.filter(encrypted_summary__isnull=False)).exists():
        with write():
            due.update(encrypted_summary=None)


@sweep(every=1)
def end_grants() -> None:
    live = list(grants.live())
    over = grants.endings(live)
    for grant in live:
        if grant.approval_id in over:
            with write():
                grants.end(grant, over[grant.approval_id])


def _each(due: ApprovalQuerySet, change: Callable[[Approval], None]) -> None:
    """Rows that a vote or another worker holds are skipped, and are due again in a second if need be."""
    while due.exists():
        with write():
            batch = list(due.locked(skip=True)[:BATCH])
            for approval in batch:
                change(approval)
        if len(batch) < BATCH:
            return


def _escalate(approval: Approval) -> None:
    approval.escalated, approval.escalate_at = True, None
    history.note(approval, HistoryEntry.Kind.ESCALATE, name=approval.escalate_group)
    transitions.take(approval, "escalate", group=approval.escalate_group)
    needs_attention.send(Approval, approval=approval, reason="escalated")
