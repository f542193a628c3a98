"""Stacked columns, laid out in percent so that a chart fits any width while its text keeps its size."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import count, pairwise
from typing import NamedTuple

from custos_site.overview.periods import DAY, HOUR, Period

GRID_STEPS = 4
FILLED = 0.72
#: The least height of a part, so that one denial among a million calls is still seen.
SLIVER = 1.0
#: Each column of waits: its label and the seconds at which it begins.
WAITS = {"<10s": 0, "10s+": 10, "30s+": 30, "1m+": 60, "5m+": 300, "15m+": 900, "1h+": HOUR}


class Series(NamedTuple):
    name: str
    tone: str
    counts: Sequence[int]

    @property
    def total(self) -> int:
        return sum(self.counts)


class Part(NamedTuple):
    series: Series
    number: int
    y: float
    height: float


class Column(NamedTuple):
    label: str
    tick: str
    x: float
    middle: float
    parts: list[Part]


class Chart(NamedTuple):
    series: Sequence[Series]
    columns: list[Column]
    width: float
    #: Each line's value and place.
    grid: list[tuple[int, float]]

    @property
    def total(self) -> int:
        return sum(series.total for series in self.series)


def over_time(period: Period, now: float, series: Sequence[Series]) -> Chart:
    start = period.start(now)
    times = [datetime.fromtimestamp(start + n * period.step, UTC) for n in range(period.columns)]
    labels = [f"{at.day} {at:%b}" + f", {at:%H:%M}" * (period.step < 24 * HOUR) for at in times]
    if period == DAY:
        ticks = [f"{at:%H:%M}" * (at.hour % 6 == 0) for at in times]
    else:
        days = 2 if period.step < 24 * HOUR else 7
        ticks = [f"{at.day} {at:%b}" * (at.hour == 0 and (times[-1] - at).days % days == 0) for at in times]
    return _stacked(series, labels, ticks)


def of_waits(waits: Mapping[int, int]) -> Chart:
    counts, edges = [0] * len(WAITS), list(WAITS.values())
    for seconds, number in waits.items():
        counts[bisect_right(edges, seconds) - 1] += number
    labels = [f"{duration(low)} to under {duration(high)}" for low, high in pairwise(edges)]
    labels = [f"under {duration(edges[1])}", *labels[1:], f"{duration(edges[-1])} or more"]
    return _stacked([Series("Decided", "info", counts)], labels, list(WAITS))


def duration(seconds: float) -> str:
    size, unit = next((each for each in ((HOUR, "h"), (60, "min")) if seconds >= each[0]), (1, "s"))
    amount = seconds / size
    return f"{round(amount, 1 if amount < 10 else None):g} {unit}" if seconds >= 1 else "<1 s"


def _stacked(series: Sequence[Series], labels: Sequence[str], ticks: Sequence[str]) -> Chart:
    stacks = list(zip(*(each.counts for each in series), strict=True))
    tallest = max(1, *map(sum, stacks))
    step = next(s for power in count() for n in (1, 2, 5) if (s := n * 10**power) * GRID_STEPS >= tallest)
    top = -(-tallest // step) * step
    slot = 100 / len(stacks)
    columns = []
    for at, stack in enumerate(stacks):
        parts, y = [], 100.0
        for each, number in zip(series, stack, strict=True):
            height = max(SLIVER, 100 * number / top) if number else 0
            y -= height
            parts.append(Part(each, number, round(y, 2), round(height, 2)))
        middle = (at + 0.5) * slot
        columns.append(
            Column(labels[at], ticks[at], round(middle - slot * FILLED / 2, 2), round(middle, 2), parts)
        )
    grid = [(value, round(100 - 100 * value / top, 2)) for value in range(0, top + 1, step)]
    return Chart(series, columns, round(slot * FILLED, 2), grid)
