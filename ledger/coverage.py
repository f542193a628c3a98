"""Brings the last verification's coverage up to now, so that a crash shows without waiting for the next."""

import time

import msgspec

from custos.evidence.coverage import Coverage
from custos.evidence.gate_runs import GateRuns, Period, as_seconds
from custos.evidence.report import Gap
from custos.protocol.records import AttestationRecord
from ledger import entries, health, queries, store
from ledger.models import Job


def up_to_now(verification: Job) -> Coverage:
    """Returns the periods and gaps as of now. The calls with no outcome stay those that it found."""
    found = msgspec.convert(verification.result["coverage"], Coverage)
    # A verification by an earlier version kept no runs, so all attestations are read again.
    runs = msgspec.convert(verification.result.get("runs", {}), GateRuns)
    read = verification.result["report"]["checkpoint_size"] if runs.attestations else 0
    size = store.size()
    for seqs in queries.pages(queries.records(size, type="attestation"), after=read - 1):
        for entry in entries.load(seqs):
            if isinstance(entry.record, AttestationRecord):
                runs.add(entry.record)
    first = as_seconds(found.periods[0].start if found.periods else verification.asked_at)
    last = max(time.time(), as_seconds(found.periods[-1].end) if found.periods else 0)
    counted = {(period.start, period.end): period for period in found.periods}
    found.periods = [
        counted.get((period.start, period.end)) or _with_decisions(period, size)
        for period in runs.periods(first, last, first=first, last=last)
    ]
    found.attestations = runs.attestations
    found.gaps = [Gap.of(entry.raw) for entry in entries.load(health.gap_seqs())]
    return found.judged()


def _with_decisions(period: Period, size: int) -> Period:
    """Counts a period's decisions. One on the very edge belongs to the watched side."""
    low, high = ("gte", "lte") if period.state == "watched" else ("gt", "lt")
    within = {f"ts__{low}": period.start, f"ts__{high}": period.end}
    period.decisions = queries.records(size, type="decision").filter(**within).count()
    return period
