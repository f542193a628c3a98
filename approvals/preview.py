"""The bounded part of a call that its card shows, so that a card need not load megabytes."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from approvals.blocks import Block

MAX_ARGUMENTS = 100
MAX_LEAVES = 24
MAX_EFFECTS = 20
#: Where a call is read whole, a value with more leaves than this is shown as JSON.
MAX_WHOLE_LEAVES = 2000
MAX_FIELD = 20_000
MIN_FIELD = 300
BUDGET, CONTEXT_BUDGET = 48_000, 4000

_PLAIN_KEY = re.compile(r"[\w-]+")


class Field(Struct, array_like=True):
    """One value. `text` is a string's own text, or else JSON; `cut` counts what it leaves out."""

    name: str
    text: str
    is_string: bool
    cut: int = 0


class Row(Struct, array_like=True):
    """One row of a card's table."""

    name: str
    blocks: list[Block]
    style: str = "line"  # or "block", "compared"
    cut: int = 0
    unvouched: bool = False

    @property
    def is_shortened(self) -> bool:
        """Whether the row leaves out something that unfolding does not show."""
        return bool(self.cut) or any(block.shortened for block in self.blocks)


class Edit(Struct):
    """What one reviewer changed: the old and the new value of each argument."""

    by: str
    rows: list[Row]
    more: int = 0


class Shown(Struct, omit_defaults=True):
    """What notifications may carry of a call. See `approvals.shown`."""

    paths: tuple[tuple[str, ...], ...] = ()
    values: dict[str, str] = {}  # JSON, by path
    too_long: list[str] = []
    all_args: bool = False  # `values` holds every argument, whole.

    @property
    def lines(self) -> list[str]:
        whole = [f"{name}: {text}" for name, text in self.values.items()]
        return whole + [f"{name}: (too long to show here)" for name in self.too_long]


class Preview(Struct, omit_defaults=True):
    fields: list[Field]
    more: int = 0  # arguments that have no row
    context: list[Field] = []
    more_context: int = 0
    effects: list[str] = []
    lasts: bool = False  # A yes also covers the rule's later calls.
    rule_allows: bool = False  # Something other than its rule holds it, such as a limit or taint.
    has_limits: bool = False  # Its policy has some, so the call may count in them.
    asked_tool: str = ""  # set if the policy rewrote the call
    unvouched: tuple[str, ...] = ()
    sources: list[str] = []
    definition_diff: str = ""
    edited_by: str = ""
    edits: list[Edit] = []
    grant_scopes: tuple[str, ...] = ()
    grant_seconds: float = 0
    grant_uses: int | None = None
    no_grant_reason: str = ""
    targets: tuple[str, ...] = ()
    shown: Shown = msgspec.field(default_factory=Shown)

    @property
    def is_partial(self) -> bool:
        """Whether the call holds more than is here."""
        return bool(self.more or self.more_context or any(each.cut for each in self.fields + self.context))


def as_json(value: Any, *, indent: int = 2) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()


def fields_of(args: dict[str, Any], budget: int = BUDGET) -> list[Field]:
    """Return the values for a card, cut short. A long value can't crowd out the ones after it."""
    fields: list[Field] = []
    for key, value in islice(args.items(), MAX_ARGUMENTS):
        for whole in _fields(key, value, MAX_LEAVES if len(fields) <= MAX_ARGUMENTS else 0):
            room = min(MAX_FIELD, max(MIN_FIELD, budget))
            cut = max(0, len(whole.text) - room) + max(0, len(whole.name) - MIN_FIELD)
            fields.append(Field(whole.name[:MIN_FIELD], whole.text[:room], whole.is_string, cut))
            budget -= len(fields[-1].text)
    return fields


def whole_fields(args: dict[str, Any]) -> list[Field]:
    """Return every value, with nothing cut."""
    return [each for key, value in args.items() for each in _fields(key, value, MAX_WHOLE_LEAVES)]


def field_name(key: str) -> str:
    """Return a key as it is shown, in quotes if it could pass for a path."""
    return key if _PLAIN_KEY.fullmatch(key) else as_json(key)


def _fields(key: str, value: Any, most_leaves: int) -> list[Field]:
    """Return a field for each leaf of a nested value, or one for all of it if it has too many."""
    name = field_name(key)
    leaves = list(islice(_leaves(name, value), most_leaves + 1))
    if len(leaves) > most_leaves:
        leaves = [(name, value)]
    return [Field(path, _text(leaf), isinstance(leaf, str)) for path, leaf in leaves]


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(
                f"{path}.{key}" if _PLAIN_KEY.fullmatch(key) else f"{path}[{as_json(key)}]", item
            )
    elif isinstance(value, list) and any(_needs_a_row(item) for item in value[:MAX_LEAVES]):
        for index, item in enumerate(value):
            yield from _leaves(f"{path}[{index}]", item)
    else:
        yield path, value


def _needs_a_row(item: Any) -> bool:
    return isinstance(item, dict) or (isinstance(item, str) and "\n" in item)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    compact = msgspec.json.encode(value)
    if len(compact) > MAX_FIELD:
        return compact.decode()
    return as_json(value, indent=0 if len(compact) < 100 else 2)


def clipped_definition(diff: str) -> str:
    """Return as much of a changed tool's diff as a card shows."""
    extra = len(diff) - MAX_FIELD
    if extra <= 0:
        return diff
    return f"{diff[:MAX_FIELD]}\n… {extra:,} more characters, which an admin sees under Tools"
