"""Whether the ledger keeps up, for readiness checks, metrics and the alarm."""

import time
from dataclasses import dataclass
from datetime import datetime

from ledger.anchor import Behind
from ledger.models import Head, Job, LostCheckpoint
from ledger.platform.db import query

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
        problem = str(Behind(max(lost), size))
    elif age > STALLED_AFTER_SECONDS:
        cause = f"The worker says: {refusal}." if refusal else "Check that a worker is running."
        problem = f"Events have waited {age:,.0f} seconds to be sealed. {cause}"
    return Health(size, count, age, sealed_at, problem)


def failed_verification() -> Job | None:
    """The latest verification that came to a verdict, if that was a failure."""
    verdicts = Job.objects.filter(kind=Job.Kind.VERIFY, state__in=[Job.State.PASSED, Job.State.FAILED])
    latest = verdicts.values_list("pk", "state").order_by("pk").last()
    return Job.objects.filter(pk=latest[0]).first() if latest and latest[1] == Job.State.FAILED else None
