"""Text as a page shows it: in blocks that are folded when long, and coloured when they are a diff."""

from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from approvals import diffs

SHOWN_LINES, SHOWN_CHARACTERS = 12, 900
CONTEXT_LINES, CONTEXT_CHARACTERS = 3, 120
#: Longer unchanged text is left out of a card, and counted.
MAX_UNCHANGED = 2000
MAX_BLOCKS = 200


class Block(Struct, array_like=True):
    """A run of text. `folded` follows `shown`, behind a control that says how much it holds."""

    kind: str  # "text", "literal", "same", "removed", "added" or "skipped"
    shown: str
    folded: str = ""
    shortened: bool = False  # Unchanged text is left out.

    @property
    def folded_size(self) -> str:
        lines = self.folded.count("\n") + 1
        return f"{lines:,} more lines" if lines > 1 else f"{len(self.folded):,} more characters"


def fold(kind: str, text: str) -> Block:
    shown = "\n".join(text[:SHOWN_CHARACTERS].split("\n")[:SHOWN_LINES])
    rest = text[len(shown) :]
    if len(rest) < 200 and rest.count("\n") < 4:
        return Block(kind, text)
    return Block(kind, shown, rest.removeprefix("\n"))


def whole_diff(old: str, new: str) -> Iterator[Block]:
    """Yield a diff that holds every line of both texts, with nothing folded."""
    for run in diffs.runs(old, new):
        yield from _whole(run)


def changed_lines(old: str, new: str) -> Iterator[Block]:
    """Yield a diff that holds every changed line whole, and counts the unchanged ones far from any."""
    for run in diffs.runs(old, new):
        skipped = len(run.old) - 2 * CONTEXT_LINES
        if run.old == run.new and skipped > CONTEXT_LINES:
            yield Block("same", _signed(" ", run.old[:CONTEXT_LINES]))
            yield Block("skipped", f"… {skipped:,} unchanged lines", shortened=True)
            yield Block("same", _signed(" ", run.old[-CONTEXT_LINES:]))
        else:
            yield from _whole(run)


def _whole(run: diffs.Run) -> Iterator[Block]:
    sides = [("same", " ", run.old)]
    if run.old != run.new:
        sides = [("removed", "−", run.old), ("added", "+", run.new)]
    return (Block(kind, _signed(sign, lines)) for kind, sign, lines in sides if lines)


def short_diff(old: str, new: str, *, room: int) -> tuple[list[Block], int]:
    """Return the changes in about `room` characters, and how many characters did not fit."""
    shown: list[Block] = []
    cut = 0
    for run in diffs.runs(old, new):
        fits = room > 0 and len(shown) < MAX_BLOCKS
        if run.old == run.new:
            found = list(_unchanged(run.old)) if fits else []
            cut += 0 if fits else sum(map(len, run.old))
        else:
            found = []
            for kind, text, shortened in _changed(run):
                # Each side has the same room, so that much removed text can't hide what replaces it.
                kept = text[: max(room // 2, SHOWN_CHARACTERS)] if fits else ""
                cut += len(text) - len(kept)
                found += [replace(fold(kind, kept), shortened=shortened)] if kept else []
        shown += found
        room -= sum(len(block.shown) + len(block.folded) for block in found)
    return shown, cut


def _changed(run: diffs.Run) -> Iterator[tuple[str, str, bool]]:
    """Yield each side of a change. Of very long lines, only what lies around the difference is kept."""
    old, new = "\n".join(run.old), "\n".join(run.new)
    long = max(len(old), len(new)) > SHOWN_CHARACTERS
    head, tail = (max(0, size - CONTEXT_CHARACTERS) * long for size in diffs.shared_ends(old, new))
    for kind, sign, lines, text in ("removed", "−", run.old, old), ("added", "+", run.new, new):
        if lines:
            text = "…" * bool(head) + text[head : len(text) - tail] + "…" * bool(tail)
            yield kind, _signed(sign, text.split("\n")), bool(head or tail)


def _unchanged(lines: list[str]) -> Iterator[Block]:
    first, middle, last = lines[:CONTEXT_LINES], lines[CONTEXT_LINES:-CONTEXT_LINES], lines[-CONTEXT_LINES:]
    if len(middle) <= CONTEXT_LINES:
        yield _context(lines)
    elif sum(map(len, middle)) + len(middle) <= MAX_UNCHANGED:
        yield from (replace(_context(first), folded=_signed(" ", middle)), _context(last))
    else:
        skipped = Block("skipped", f"{len(middle):,} unchanged lines", shortened=True)
        yield from (_context(first), skipped, _context(last))


def _context(lines: list[str]) -> Block:
    most = 2 * CONTEXT_CHARACTERS
    shown = [line[:most] + "…" * (len(line) > most) for line in lines]
    return Block("same", _signed(" ", shown), shortened=shown != lines)


def _signed(sign: str, lines: list[str]) -> str:
    return f"{sign} " + f"\n{sign} ".join(lines)


def unified(text: str) -> list[Block]:
    """Colour a diff that is already written."""
    kinds = {"+": "added", "-": "removed"}
    runs = groupby(text.removesuffix("\n").split("\n"), key=lambda line: kinds.get(line[:1], "same"))
    return [fold(kind, "\n".join(lines)) for kind, lines in runs]
