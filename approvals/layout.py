"""Arguments laid out in rows: shortened for a card, or whole for "Show all"."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from approvals import blocks
from approvals.blocks import Block
from approvals.preview import BUDGET, MAX_FIELD, MIN_FIELD, Field, Row, as_json, whole_fields

CHARACTERS_PER_PART = 100_000
#: What a block's markup counts for in a part, so that a part can't hold very many tiny ones.
BLOCK_COST = 100

_OLD = re.compile(r"(.*?)((?<![a-z])(?:old|before|original)|Old|Before|Original)(?![a-z])([^.\[\]]*)")
_COUNTERPARTS = {"old": ["new"], "before": ["after"], "original": ["new", "updated", "modified"]}
_LOOKS_LIKE_JSON = re.compile(r'(true|false|null|-?[\d.]+([eE][-+]?\d+)?|["\[{].*)?', re.DOTALL)


def rows_of(
    fields: list[Field], unvouched: Collection[str] = (), load_args: Callable[[], dict[str, Any]] = dict
) -> list[Row]:
    """Lay out a card's fields. `load_args` is called only if old and new text was cut short in them."""
    pairs = list(paired(fields))
    needs_whole = any(new and (old.cut or new.cut) for old, new in pairs)
    whole = {each.name: each for each in whole_fields(load_args())} if needs_whole else {}
    rows, room = [], BUDGET
    for old, new in pairs:
        sides = [whole.get(each.name, each) for each in (old, new) if each]
        if new and not any(side.cut for side in sides):
            compared = _compared(f"{old.name} → {new.name}", sides[0].text, sides[1].text, room=room)
            room = max(MIN_FIELD, room - sum(len(each.shown) + len(each.folded) for each in compared.blocks))
            found = [(compared, sides)]
        else:
            found = [(_row(each), [each]) for each in (old, new) if each]
        for row, shown in found:
            names = {name for each in shown for name in (each.name, re.split(r"[.\[]", each.name)[0])}
            row.unvouched = not names.isdisjoint(unvouched)
            rows.append(row)
    return rows


def changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, tuple[str, str]]:
    """Return the old and the new text of each value that an edit changed. A missing value has none."""
    old, new = ({each.name: each for each in whole_fields(args)} for args in (before, after))
    return {
        name: (text_of(old[name]) if name in old else "", text_of(new[name]) if name in new else "")
        for name in old | new
        if old.get(name) != new.get(name)
    }


def change_row(name: str, old: str, new: str) -> Row:
    return _compared(name[:MIN_FIELD], old, new, room=MAX_FIELD // 10)


def parts_of(fields: list[Field]) -> list[list[Row]]:
    """Lay out whole fields with nothing folded, in parts that a browser can show without freezing."""
    parts: list[list[Row]] = [[]]
    room = CHARACTERS_PER_PART
    for old, new in paired(fields):
        name, style = (
            (f"{old.name} → {new.name}", "compared")
            if new
            else (old.name, "block" if is_block(old) else "line")
        )
        row = None
        for block in blocks.whole_diff(old.text, new.text) if new else [Block("text", text_of(old))]:
            at = 0
            while at < len(block.shown):
                if room <= 0:
                    parts.append([])
                    room, row = CHARACTERS_PER_PART, None
                if row is None:
                    parts[-1].append(row := Row(name, [], style))
                # A part ends with a line where it can.
                end = at + room
                if end < len(block.shown):
                    end = block.shown.rfind("\n", max(at, end - 1000), end) + 1 or end
                row.blocks.append(Block(block.kind, block.shown[at:end]))
                room = 0 if end < len(block.shown) else room - (len(block.shown) - at) - BLOCK_COST
                at = end
    return parts


def _compared(name: str, old: str, new: str, *, room: int) -> Row:
    shown, cut = blocks.short_diff(old, new, room=room)
    return Row(name, shown, "compared", cut)


def is_block(each: Field) -> bool:
    return "\n" in each.text or len(each.text) > 160


def text_of(each: Field) -> str:
    """Return a field's text. Quotes tell the string "5000" from the number, and show spaces at its ends."""
    text = each.text
    if each.is_string and not is_block(each) and (text != text.strip() or _LOOKS_LIKE_JSON.fullmatch(text)):
        return as_json(text)
    return text


def _row(each: Field) -> Row:
    text, cut = text_of(each), each.cut
    block = blocks.fold("text" if each.is_string else "literal", text)
    if cut:  # Unfolding would look like the whole of it.
        cut, block.folded = cut + len(text) - len(block.shown), ""
    return Row(each.name, [block], "block" if is_block(each) else "line", cut)


def paired(fields: list[Field]) -> Iterator[tuple[Field, Field | None]]:
    """Yield each field in order, where a string named like `old_text` comes with its `new_text`."""
    strings = {each.name: each for each in fields if each.is_string and len(each.name) < MIN_FIELD}
    pairs = {name: new for name, old in strings.items() if (new := _counterpart(old, strings))}
    taken = {new.name for new in pairs.values()}
    return ((each, pairs.get(each.name)) for each in fields if each.name not in taken)


def _counterpart(old: Field, strings: dict[str, Field]) -> Field | None:
    if not (parts := _OLD.fullmatch(old.name)):
        return None
    for word in _COUNTERPARTS.get(parts[2].lower(), ()):
        new = strings.get(parts[1] + (word.title() if parts[2].istitle() else word) + parts[3])
        if new is None or _OLD.fullmatch(new.name) or not (old.text or new.text):
            continue
        # `before` and `after` are as often a range of dates, and two paths read better in two rows.
        if (
            "\n" in old.text
            or "\n" in new.text
            or re.search(r"(?i)text|str|content|code|body|value", old.name)
        ):
            return new
    return None
