"""Arguments laid out for people: rows, folded text and diffs. Whatever is folded can be unfolded."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import groupby

from approvals.preview import Field, as_json

SHOWN_LINES, SHOWN_CHARACTERS = 12, 900
CONTEXT_LINES = 3
#: Matching is at worst cubic. Past this many lines, the changed middle is shown as removed, then added.
MAX_MATCHED_LINES = 400

_OLD = re.compile(r"(.*?)((?<![a-z])(?:old|before|original)|Old|Before|Original)(?![a-z])([^.\[\]]*)")
_COUNTERPARTS = {"old": ["new"], "before": ["after"], "original": ["new", "updated", "modified"]}
_LOOKS_LIKE_JSON = re.compile(r'(true|false|null|-?[\d.]+([eE][-+]?\d+)?|["\[{].*)?', re.DOTALL)


@dataclass
class Block:
    """A run of text. `folded` follows `shown`, behind a control that says how much it holds."""

    kind: str  # "text", "literal", "same", "removed" or "added"
    shown: str
    folded: str = ""

    @property
    def folded_size(self) -> str:
        lines = self.folded.count("\n") + 1
        return f"{lines:,} more lines" if lines > 1 else f"{len(self.folded):,} more characters"


@dataclass
class Row:
    name: str
    blocks: list[Block] = field(default_factory=list)
    style: str = "line"  # or "block", "compared"
    cut: int = 0
    unvouched: bool = False


def rows_of(fields: list[Field], unvouched: Collection[str] = ()) -> list[Row]:
    pairs = _pairs(fields)
    paired = {new.name for new in pairs.values()}
    rows = []
    for each in fields:
        if new := None if each.cut else pairs.get(each.name):
            row = Row(f"{each.name} → {new.name}", list(diff(each.text, new.text)), "compared")
        elif each.cut or each.name not in paired:
            row = _row(each)
        else:
            continue
        names = (each.name, new.name) if new else (each.name,)
        row.unvouched = any(name in unvouched or re.split(r"[.\[]", name)[0] in unvouched for name in names)
        rows.append(row)
    return rows


def _row(each: Field) -> Row:
    text = each.text
    is_block = "\n" in text or len(text) > 160
    # Quotes tell the string "5000" from the number, and show spaces at either end.
    if each.is_string and not is_block and (text != text.strip() or _LOOKS_LIKE_JSON.fullmatch(text)):
        text = as_json(text)
    block = _fold("text" if each.is_string else "literal", text)
    cut = each.cut
    if cut:  # Unfolding would look like the whole of it.
        cut, block.folded = cut + len(text) - len(block.shown), ""
    return Row(each.name, [block], "block" if is_block else "line", cut)


def _fold(kind: str, text: str) -> Block:
    shown = "\n".join(text[:SHOWN_CHARACTERS].split("\n")[:SHOWN_LINES])
    rest = text[len(shown) :]
    if len(rest) < 200 and rest.count("\n") < 4:
        return Block(kind, text)
    return Block(kind, shown, rest.removeprefix("\n"))


def _pairs(fields: list[Field]) -> dict[str, Field]:
    """For each whole string named like `old_text`, its `new_text`."""
    strings = {each.name: each for each in fields if each.is_string and not each.cut}
    pairs = {}
    for name in strings:
        if not (parts := _OLD.fullmatch(name)):
            continue
        for word in _COUNTERPARTS.get(parts[2].lower(), ()):
            other = strings.get(parts[1] + (word.title() if parts[2].istitle() else word) + parts[3])
            # `before` and `after` are as often a range of dates, and two paths read better in two rows.
            texts = strings[name].text + other.text if other else ""
            is_text = "\n" in texts or re.search(r"(?i)text|str|content|code|body|value", name)
            if other and is_text and not _OLD.fullmatch(other.name):
                pairs[name] = other
                break
    return pairs


def diff(old: str, new: str) -> Iterator[Block]:
    before, after = old.split("\n") if old else [], new.split("\n") if new else []
    for tag, start, stop, new_start, new_stop in _changes(before, after):
        if tag == "equal":
            yield from _unchanged(before[start:stop])
            continue
        if stop > start:
            yield _fold("removed", _signed("−", before[start:stop]))
        if new_stop > new_start:
            yield _fold("added", _signed("+", after[new_start:new_stop]))


def _changes(before: list[str], after: list[str]) -> Iterator[tuple[str, int, int, int, int]]:
    head = _shared(before, after)
    tail = _shared(before[head:][::-1], after[head:][::-1])
    stop, new_stop = len(before) - tail, len(after) - tail
    yield "equal", 0, head, 0, head
    if stop + new_stop - 2 * head > MAX_MATCHED_LINES:
        yield "replace", head, stop, head, new_stop
    else:
        for tag, a, b, c, d in SequenceMatcher(None, before[head:stop], after[head:new_stop]).get_opcodes():
            yield tag, head + a, head + b, head + c, head + d
    yield "equal", stop, len(before), new_stop, len(after)


def _shared(one: list[str], other: list[str]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _unchanged(lines: list[str]) -> Iterator[Block]:
    if len(lines) > 3 * CONTEXT_LINES:
        yield Block(
            "same", _signed(" ", lines[:CONTEXT_LINES]), _signed(" ", lines[CONTEXT_LINES:-CONTEXT_LINES])
        )
        lines = lines[-CONTEXT_LINES:]
    if lines:
        yield _fold("same", _signed(" ", lines))


def _signed(sign: str, lines: list[str]) -> str:
    return "\n".join(f"{sign} {line}" for line in lines)


def unified(text: str) -> list[Block]:
    """A diff that is already written, in its colours."""
    kinds = {"+": "added", "-": "removed"}
    runs = groupby(text.removesuffix("\n").split("\n"), key=lambda line: kinds.get(line[:1], "same"))
    return [_fold(kind, "\n".join(lines)) for kind, lines in runs]
