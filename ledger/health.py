"""Whether the ledger keeps up, for readiness checks, metrics and the alarm."""

import time
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q

from custos_base.db import query
from ledger.checkpoint_file import BehindCheckpoint
from ledger.models import Head, Job, LostCheckpoint

STALLED_AFTER_SECONDS = 30


@dataclass(frozen=True)
class Health:
    sealed: int
    waiting: int
    oldest_waiting_seconds: float
    last_sealed_at: datetime | None
    #: Why events are not being sealed.
    problem: str | None


def health() -> Health:
    size, sealed_at, refusal = Head.objects.values_list("size", "sealed_at", "refusal").first() or (
        0,
        None,
        "",
    )
    [(count, oldest)] = query("SELECT COALESCE(SUM(count), 0), MIN(recorded_at) FROM ledger_waiting")
    age = max(0.0, time.time() - oldest) if count else 0.0
    problem = None
    if lost := LostCheckpoint.objects.filter(gap_seq=None).values_list("size", flat=True):
        problem = str(BehindCheckpoint(max(lost), size))
    elif age > STALLED_AFTER_SECONDS:
        cause = f"The worker says: {refusal}." if refusal else "Check that a worker is running."
        problem = f"Events have waited {age:,.0f} seconds to be sealed. {cause}"
    return Health(size, count, age, sealed_at, problem)


def last_verdict() -> Job | None:
    """The latest verification that passed or failed. Its result is read only if it is asked for."""
    verdicts = Job.objects.filter(kind=Job.Kind.VERIFY, state__in=[Job.State.PASSED, Job.State.FAILED])
    return verdicts.defer("result").order_by("pk").last()


def failed_verification(*, since: datetime | None = None) -> Job | None:
    latest = last_verdict()
    failed = latest and latest.state == Job.State.FAILED and (since is None or latest.touched_at >= since)
    return latest if failed else None


def last_archiving() -> Job | None:
    return Job.objects.filter(kind=Job.Kind.ARCHIVE).order_by("pk").last()


def lost_records_after(seq: int) -> bool:
    """Says whether a restore lost records that came after this one, whether or not that is admitted yet."""
    return LostCheckpoint.objects.filter(Q(gap_seq=None) | Q(gap_seq__gt=seq)).exists()


def gap_seqs() -> list[int]:
    """The records that admit a loss."""
    seqs = LostCheckpoint.objects.order_by("gap_seq").values_list("gap_seq", flat=True)
    return [seq for seq in seqs if seq is not None]
