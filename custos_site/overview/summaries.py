"""A period's figures. The page counts a quiet period itself, and the worker counts a busy one ahead."""

import time
from datetime import UTC, datetime

import msgspec
from django.core.cache import cache
from django.db.models import Q, QuerySet, Sum

from custos.call import DECISIONS
from custos_base.db import write
from custos_site.overview import holds
from custos_site.overview.periods import Period
from ledger.models import DecisionCount

MANY_TALLIES = 10_000
#: If no worker has renewed a summary for this long, the page counts, however long that takes.
KEPT_SECONDS = 900
#: The number changes with the shape of `Summary`, so that an upgrade reads no older one.
_KEY = "overview:2:{}"


class Summary(msgspec.Struct):
    at: float
    #: For each decision, a count for each column.
    decisions: dict[str, list[int]]
    held: holds.Counted


def of(period: Period) -> Summary:
    now = time.time()
    return (_is_busy(period, now) and _kept(period)) or _count(period, now)


def renew(period: Period) -> None:
    now = time.time()
    kept = _kept(period)
    if not (kept and 0 <= now - kept.at < period.refresh) and _is_busy(period, now):
        packed = msgspec.msgpack.encode(_count(period, now))
        with write():
            cache.set(_KEY.format(period.key), packed, KEPT_SECONDS)


def _kept(period: Period) -> Summary | None:
    packed = cache.get(_KEY.format(period.key))
    return packed and msgspec.msgpack.decode(packed, type=Summary)


def _tallies(start: int) -> QuerySet[DecisionCount]:
    return DecisionCount.objects.filter(hour__gte=datetime.fromtimestamp(start, UTC))


def _is_busy(period: Period, now: float) -> bool:
    start = period.start(now)
    return holds.are_many(start) or _tallies(start)[MANY_TALLIES:].exists()


def _count(period: Period, now: float) -> Summary:
    start = period.start(now)
    decisions: dict[str, list[int]] = {decision: [0] * period.columns for decision in DECISIONS}
    # Grouping by the hour alone follows the table's index, and so needs no sorting.
    sums = {f"n_{decision}": Sum("count", filter=Q(decision=decision), default=0) for decision in DECISIONS}
    for hour, *counts in _tallies(start).values_list("hour").annotate(**sums):
        column = min(int(hour.timestamp() - start) // period.step, period.columns - 1)
        for decision, count in zip(DECISIONS, counts, strict=True):
            decisions[decision][column] += count
    return Summary(now, decisions, holds.count(period, now))
