"""The bounded part of a call that its card shows, so that no card has to load megabytes."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

MAX_ARGUMENTS = 100
MAX_LEAVES = 24
MAX_FIELD = 20_000
MIN_FIELD = 300
BUDGET = 48_000

_PLAIN_KEY = re.compile(r"[\w-]+")


class Field(Struct, array_like=True):
    """One row of the table. `text` is a string's own text, or else JSON; `cut` counts what it leaves out."""

    name: str
    text: str
    is_string: bool
    cut: int = 0


class Preview(Struct, omit_defaults=True):
    fields: list[Field]
    more: int = 0  # arguments that have no row
    asked_tool: str = ""  # set if the policy rewrote the call
    unvouched: tuple[str, ...] = ()
    sources: list[str] = []
    definition_diff: str = ""
    edited_by: str = ""
    grant_scopes: tuple[str, ...] = ()
    grant_seconds: float = 0
    grant_uses: int | None = None
    no_grant_reason: str = ""
    targets: tuple[str, ...] = ()


def as_json(value: Any, *, indent: int = 2) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()


def fields_of(args: dict[str, Any]) -> list[Field]:
    """Small nested values get a row per leaf. A long value can't crowd out the ones after it."""
    fields: list[Field] = []
    budget = BUDGET
    for key, value in islice(args.items(), MAX_ARGUMENTS):
        name = key if _PLAIN_KEY.fullmatch(key) else as_json(key)
        leaves = list(islice(_leaves(name, value), MAX_LEAVES + 1))
        if len(leaves) > MAX_LEAVES or len(fields) > MAX_ARGUMENTS:
            leaves = [(name, value)]
        for path, leaf in leaves:
            text, room = _text(leaf), min(MAX_FIELD, max(MIN_FIELD, budget))
            cut = max(0, len(text) - room) + max(0, len(path) - MIN_FIELD)
            fields.append(Field(path[:MIN_FIELD], text[:room], isinstance(leaf, str), cut))
            budget -= len(fields[-1].text)
    return fields


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(
                f"{path}.{key}" if _PLAIN_KEY.fullmatch(key) else f"{path}[{as_json(key)}]", item
            )
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value[:MAX_LEAVES]):
        for index, item in enumerate(value):
            yield from _leaves(f"{path}[{index}]", item)
    else:
        yield path, value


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
