"""Building blocks of the file format. Each both reads a value and describes it in JSON Schema."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import Struct

from custos.policy.problems import MAX_PROBLEMS, Fault, Refused, quoted, refuse, suggestion

#: The JSON type of each Python type. To a policy a boolean is no number.
KINDS: dict[type, str] = {
    str: "a string",
    int: "a number",
    float: "a number",
    bool: "a boolean",
    list: "a list",
    tuple: "a list",
    dict: "a mapping",
    type(None): "null",
}

Reader = Callable[[Any], Any]


class Shape(Struct, frozen=True):
    """`read` returns what a value means, or raises `Refused`."""

    read: Reader
    schema: dict[str, Any]

    def then(self, convert: Reader) -> "Shape":
        return Shape(lambda value: convert(self.read(value)), self.schema)

    def about(self, description: str) -> "Shape":
        return Shape(self.read, {**self.schema, "description": description})


def wrong_type(value: Any, expected: str) -> Refused:
    hint = f"write {expected} here"
    if value is None:
        hint = "give it a value or remove it; in a condition, use `exists: false`"
    elif expected == "a string" and isinstance(value, int | float):
        hint = "put it in quotes"
    elif expected == "a list":
        hint = "put it in brackets: [a, b]"
    return refuse(f"expected {expected}, not {KINDS[type(value)]}", hint)


def typed(expected: str, types: tuple[type, ...], schema: dict[str, Any]) -> Shape:
    def read(value: Any) -> Any:
        if type(value) not in types:
            raise wrong_type(value, expected)
        return value

    return Shape(read, schema)


STRING = typed("a string", (str,), {"type": "string"})
NUMBER = typed("a number", (int, float), {"type": "number"})
BOOLEAN = typed("a boolean (true or false)", (bool,), {"type": "boolean"})
MAPPING = typed("a mapping", (dict,), {"type": "object"})
LIST = typed("a list", (list,), {"type": "array"})
SCALAR = typed(
    "a string, number or boolean", (str, int, float, bool), {"type": ["string", "number", "boolean"]}
)
VALUE = typed("a value", (str, int, float, bool, list, dict), {"not": {"type": "null"}})
ANYTHING = Shape(lambda value: value, {})


def text(shortest: int, longest: int) -> Shape:
    def read(value: Any) -> str:
        if not shortest <= len(STRING.read(value)) <= longest:
            raise refuse(
                f"expected {shortest} to {longest} characters, not {len(value)}", "change its length"
            )
        if "\0" in value:
            raise refuse("the text holds a NUL character", "remove it")
        return value

    return Shape(read, {"type": "string", "minLength": shortest, "maxLength": longest})


NAME = text(1, 256)


def whole(lowest: int, highest: int = 2**31 - 1) -> Shape:
    def read(value: Any) -> int:
        if not lowest <= NUMBER.read(value) <= highest or value != int(value):
            span = str(lowest) if lowest == highest else f"a whole number from {lowest} to {highest}"
            raise refuse(f"expected {span}", "change the number")
        return int(value)

    return Shape(read, {"type": "integer", "minimum": lowest, "maximum": highest})


def choice(*words: str) -> Shape:
    def read(value: Any) -> str:
        if STRING.read(value) not in words:
            raise refuse(f"unknown value {quoted(value)}", suggestion(value, words))
        return value

    return Shape(read, {"enum": list(words)})


_DURATION = r"^([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([smhd])$"


def _seconds(value: Any) -> float:
    found = re.fullmatch(_DURATION, value) if isinstance(value, str) else None
    seconds = float(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[found[2]] if found else 0
    if not 0 < seconds <= 8760 * 3600:
        raise refuse(
            "expected a duration, above zero and up to 365d", "write it as 30s, 10m or 2h, or days as 7d"
        )
    return seconds


DURATION = Shape(_seconds, {"type": "string", "pattern": _DURATION})


def read_each(entries: Iterable[tuple[Any, Any]], read: Callable[[Any, Any], Any]) -> list[Any]:
    """`read(step, value)` for each entry of a list or mapping, reporting all their faults together."""
    results = []
    faults: list[Fault] = []
    for step, value in entries:
        try:
            results.append(read(step, value))
        except Refused as refused:
            faults += refused.under(step)
            if len(faults) >= MAX_PROBLEMS:
                break
    if faults:
        raise Refused(*faults)
    return results


def unknown_key(what: str, key: str, known: Iterable[str]) -> Refused:
    return Refused(Fault(f"unknown {what} {quoted(key)}", suggestion(key, known), on_key=True))


def list_of(item: Shape, *, may_be_empty: bool = True) -> Shape:
    def read(value: Any) -> tuple[Any, ...]:
        if not LIST.read(value) and not may_be_empty:
            raise refuse("the list is empty", "add an item, or remove the list")
        return tuple(read_each(enumerate(value), lambda _, entry: item.read(entry)))

    return Shape(read, {"type": "array", "items": item.schema, "minItems": 0 if may_be_empty else 1})


def either(kind: type, first: Shape, otherwise: Shape) -> Shape:
    """`first` for a value of that Python type, else `otherwise`."""
    return Shape(
        lambda value: (first if type(value) is kind else otherwise).read(value),
        {"anyOf": [first.schema, otherwise.schema]},
    )


def one_or_more(item: Shape) -> Shape:
    return either(list, list_of(item, may_be_empty=False), item.then(lambda value: (value,)))


def mapping_of(key: Shape, item: Shape) -> Shape:
    """A mapping whose keys the author chooses, read as pairs in their order."""

    def read(value: Any) -> tuple[Any, ...]:
        return tuple(
            read_each(MAPPING.read(value).items(), lambda k, v: (read_key(key.read, k), item.read(v)))
        )

    return Shape(read, {"type": "object", "propertyNames": key.schema, "additionalProperties": item.schema})


def read_key(read: Reader, key: str) -> Any:
    try:
        return read(key)
    except Refused as refused:
        raise Refused(*(Fault(f.message, f.hint, on_key=True) for f in refused.faults)) from None


def record(fields: Mapping[str, Shape], *required: str, what: str = "key") -> Shape:
    """A mapping with known keys, read as a dict of those that are present."""

    def entry(key: str, value: Any) -> tuple[str, Any]:
        if key not in fields:
            raise unknown_key(what, key, fields)
        return key, fields[key].read(value)

    def read(value: Any) -> dict[str, Any]:
        found = dict(read_each(MAPPING.read(value).items(), entry))
        for key in required:
            if key not in found:
                raise refuse(f"`{key}` is missing", f"add `{key}:`")
        return found

    properties = {key: shape.schema for key, shape in fields.items()}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return Shape(read, {**schema, "required": list(required)} if required else schema)
