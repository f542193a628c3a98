"""Prometheus metrics. No label takes its value from an agent, a policy or a user."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from django.db.models import Count, Min
from django.utils import timezone
from prometheus_client import PROCESS_COLLECTOR, Metric, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
)

from accounts.lookups import all_paused
from approvals.models import Approval
from custos import __version__
from custos.call import DECISIONS
from decisions.meter import BATCH_SECONDS, meter
from ledger import forwarding, health
from ledger.models import Job


class _Scrape:
    def __init__(self, in_hand: int) -> None:
        self._in_hand = in_hand

    def collect(self) -> Iterator[Metric]:
        yield InfoMetricFamily("custos_build", "The running version", {"version": __version__})
        yield from PROCESS_COLLECTOR.collect()
        yield from _of_this_process(self._in_hand)
        for name, meaning, value in [*_of_the_installation(), *_of_the_destination()]:
            yield GaugeMetricFamily(f"custos_{name}", meaning, value)


def exposition(in_hand: int) -> bytes:
    return generate_latest(_Scrape(in_hand))


def _of_this_process(in_hand: int) -> Iterator[Metric]:
    answers: Counter[tuple[str, ...]] = Counter()
    decisions: Counter[tuple[str, ...]] = Counter({(decision,): 0 for decision in DECISIONS})
    for (kind, status, decision), number in dict(meter.answers).items():
        answers[kind, str(status)] += number
        if kind == "call" and decision:
            decisions[decision,] += number
    yield _counter("custos_operations", "Agents' operations answered", ["operation", "status"], answers)
    yield _counter("custos_decisions", "Calls answered, repeats included", ["decision"], decisions)
    yield CounterMetricFamily(
        "custos_database_errors", "Batches that were not recorded", meter.database_errors
    )
    yield GaugeMetricFamily("custos_operations_in_hand", "Operations that wait for a batch", in_hand)
    buckets = list(zip([*map(str, BATCH_SECONDS), "+Inf"], accumulate(list(meter.batches)), strict=True))
    yield HistogramMetricFamily(
        "custos_batch_seconds", "Time to decide and commit a batch", buckets, meter.batch_seconds
    )


def _counter(name: str, meaning: str, labels: list[str], counts: Counter[tuple[str, ...]]) -> Metric:
    family = CounterMetricFamily(name, meaning, labels=labels)
    for values, number in sorted(counts.items()):
        family.add_metric(values, number)
    return family


def _of_the_installation() -> list[tuple[str, str, float]]:
    ledger, verdict = health.health(), health.last_verdict()
    pending = Approval.objects.all().waiting().aggregate(count=Count("pk"), since=Min("created_at"))
    longest = (timezone.now() - pending["since"]).total_seconds() if pending["count"] else 0
    failed = verdict is not None and verdict.state == Job.State.FAILED
    return [
        ("ledger_records", "Sealed records", ledger.sealed),
        ("ledger_waiting_events", "Events recorded and not yet sealed", ledger.waiting),
        ("ledger_oldest_waiting_seconds", "Age of the oldest unsealed event", ledger.oldest_waiting_seconds),
        ("ledger_stalled", "1 while sealing is halted or stalled", ledger.problem is not None),
        ("ledger_verification_failed", "1 if the last verification failed", failed),
        (
            "ledger_verification_timestamp_seconds",
            "When the last verification ended; 0 if none has",
            verdict.touched_at.timestamp() if verdict else 0,
        ),
        ("approvals_pending", "Calls that wait for a reviewer", pending["count"]),
        ("approvals_oldest_pending_seconds", "How long the oldest of them has waited", longest),
        ("agents_paused", "1 while all agents are paused", all_paused()),
    ]


def _of_the_destination() -> list[tuple[str, str, float]]:
    if (lag := forwarding.lag()) is None:
        return []
    return [
        ("forward_lag_records", "Sealed records that the destination has not taken", lag.records),
        ("forward_lag_seconds", "Age of the oldest of those", lag.seconds),
        ("forward_failing", "1 if the last push failed", bool(lag.problem)),
    ]
