"""What changed between two versions, line by line."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from policies.source_text import as_text

CONTEXT_LINES = 3
# difflib is quadratic at worst. Past this many line pairs, the changed stretch is shown as replaced whole.
MOST_PAIRS = 25_000_000

Sources = Sequence[tuple[str, bytes]]


class Line(NamedTuple):
    """`kind` is same, removed, added or gap."""

    kind: str
    number: int | None = None
    text: str = ""


class FileDiff(NamedTuple):
    """`name` is empty for the policy's own text."""

    name: str
    lines: list[Line]


def between(old: Sources, new: Sources) -> list[FileDiff]:
    """One entry for each source that differs: a changed import is a changed policy."""
    before, after = _by_name(old), _by_name(new)
    return [
        FileDiff(name, list(_lines(before.get(name, []), after.get(name, []))))
        for name in after | before
        if before.get(name) != after.get(name)
    ]


def _by_name(sources: Sources) -> dict[str, list[str]]:
    return {
        name if position else "": as_text(data).removesuffix("\n").split("\n")
        for position, (name, data) in enumerate(sources)
    }


def _lines(old: list[str], new: list[str]) -> Iterator[Line]:
    start = max(0, _shared(old, new) - CONTEXT_LINES)
    old, new = old[start:], new[start:]
    if (tail := _shared(old[::-1], new[::-1]) - 2 * CONTEXT_LINES) > 0:
        old, new = old[:-tail], new[:-tail]
    groups: list[Sequence[tuple[str, int, int, int, int]]] = [[("replace", 0, len(old), 0, len(new))]]
    if len(old) * len(new) <= MOST_PAIRS:
        groups = list(SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT_LINES))
    for position, group in enumerate(groups):
        if position:
            yield Line("gap")
        for change, old_from, old_to, new_from, new_to in group:
            if change != "equal":
                yield from (Line("removed", start + at + 1, old[at]) for at in range(old_from, old_to))
            kind = "same" if change == "equal" else "added"
            yield from (Line(kind, start + at + 1, new[at]) for at in range(new_from, new_to))


def _shared(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (left, right) in pairs if left != right), min(len(old), len(new)))
