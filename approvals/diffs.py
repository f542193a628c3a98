"""Comparing two texts by lines, in time that grows about as their length does."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

#: `SequenceMatcher` is at worst cubic, so it gets stretches of so many lines, and so many in all.
MAX_MATCHED_LINES, MATCHED_LINES_IN_ALL = 400, 2000


class Run(NamedTuple):
    """Lines that correspond in the old and the new text. They are equal if nothing changed there."""

    old: list[str]
    new: list[str]


def runs(old: str, new: str) -> Iterator[Run]:
    """Split both texts into unchanged and changed runs, which alternate and together hold every line."""
    pieces = _pieces(old.split("\n") if old else [], new.split("\n") if new else [])
    for _, group in groupby(filter(any, pieces), key=lambda piece: piece.old == piece.new):
        run = Run([], [])
        for piece in group:
            run.old.extend(piece.old)
            run.new.extend(piece.new)
        yield run


def shared_ends(one: Sequence[str], other: Sequence[str]) -> tuple[int, int]:
    """Count the items that both begin with, and those of the rest that both end with."""
    head = _shared(one, other)
    return head, _shared(one[head:][::-1], other[head:][::-1])


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low


def _trimmed(old: list[str], new: list[str]) -> tuple[Run, Run, Run]:
    head, tail = shared_ends(old, new)
    start, end = old[:head], old[len(old) - tail :]
    return Run(start, start), Run(old[head : len(old) - tail], new[head : len(new) - tail]), Run(end, end)


def _pieces(old: list[str], new: list[str]) -> Iterator[Run]:
    start, (old, new), end = _trimmed(old, new)
    yield start
    allowance, at, new_at = MATCHED_LINES_IN_ALL, 0, 0
    for stop, new_stop in [*_anchors(old, new), (len(old), len(new))]:
        if stop > at or new_stop > new_at:
            before, gap, after = _trimmed(old[at:stop], new[new_at:new_stop])
            size = len(gap.old) + len(gap.new)
            closely = all(gap) and size <= min(allowance, MAX_MATCHED_LINES)
            allowance -= size * closely
            yield from (before, *(_matched(gap) if closely else _line_by_line(gap)), after)
        yield Run(old[stop : stop + 1], new[new_stop : new_stop + 1])
        at, new_at = stop + 1, new_stop + 1
    yield end


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Find the longest sequence of lines that occur once in each text, in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: at for at, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    ends: list[int] = []  # For each length, the lowest place in `new` at which such a sequence ends.
    found = []
    for at, line in enumerate(old):
        if (place := places.get(line)) is not None:
            length = bisect_left(ends, place)
            ends[length : length + 1] = [place]
            found.append((length, at, place))
    longest: list[tuple[int, int]] = []
    for length, at, place in reversed(found):
        if length == len(ends) - len(longest) - 1:
            longest.append((at, place))
    return longest[::-1]


def _matched(gap: Run) -> Iterator[Run]:
    for _, start, stop, new_start, new_stop in SequenceMatcher(None, gap.old, gap.new).get_opcodes():
        yield Run(gap.old[start:stop], gap.new[new_start:new_stop])


def _line_by_line(gap: Run) -> Iterator[Run]:
    if len(gap.old) != len(gap.new):
        return iter([gap])
    return (Run([old], [new]) for old, new in zip(gap.old, gap.new, strict=True))
