"""References: operands such as `$user.id`, whose values come from the call."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from custos.policy.facts import BLOCKED, PATH, ROOTS, Facts, Path, getter
from custos.policy.problems import Refused
from custos.policy.shapes import Shape

#: The `op` of a check whose operand is a `Reference`, so that code about literal operands passes over it.
REFERS = "$"
_START = rf"^\$(?:{'|'.join(ROOTS)})(?:\.\S.*)?$"
_starts_like_one = re.compile(_START).fullmatch


class Reference(Struct, frozen=True):
    """An operator whose operand, as `written`, is a reference or a list or mapping that holds some."""

    op: str
    written: Any
    paths: tuple[Path, ...]


class Reading(Struct):
    """How one policy's references are read, and those met that an earlier release took for text."""

    as_text: bool
    met: list[str]


_reading: ContextVar[Reading | None] = ContextVar("reading", default=None)


@contextmanager
def reading(*, as_text: bool) -> Iterator[Reading]:
    """Set how the shapes read references while a policy loads."""
    token = _reading.set(found := Reading(as_text, []))
    try:
        yield found
    finally:
        _reading.reset(token)


def path_of(value: Any) -> Path | None:
    """Return the path that a value refers to, or None if it is no reference. A misspelt one is refused."""
    if type(value) is not str or not _starts_like_one(value):
        return None
    try:
        return PATH.read(value[1:])
    except Refused:
        if " " in value:  # a sentence that happens to start so
            return None
        raise


def texts_in(value: Any) -> Iterator[str]:
    """Yield each string in a value that starts as a reference does."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif type(value) is str and _starts_like_one(value):
        yield value


def or_reference(op: str, literal: Shape) -> Shape:
    """Let an operand be a reference or hold some."""

    def read(value: Any) -> Any:
        if not (texts := list(texts_in(value))):
            return literal.read(value)
        if (now := _reading.get()) and op != "under":  # `under` has always taken references
            now.met += texts
            if now.as_text:
                return literal.read(value)
        if not (paths := tuple(filter(None, map(path_of, texts)))):
            return literal.read(value)
        if type(value) is not str:
            literal.read(
                [_EXAMPLE if path_of(item) else item for item in value] if type(value) is list else value
            )
        return Reference(op, value, paths)

    return Shape(read, {"anyOf": [literal.schema, {"type": "string", "pattern": _START}]})


#: Stands for a reference while the rest of its list is checked. It is a valid host, command and glob.
_EXAMPLE = "example"


class Missing(Exception):
    """The call has no value at a reference's path, which is the exception's text."""


def filler(written: Any) -> Callable[[Facts], Any]:
    """Return a function that gives an operand with the call's values in place of its references."""
    if isinstance(written, list):
        items = [*map(filler, written)]
        return lambda facts: [item(facts) for item in items]
    if isinstance(written, dict):
        fields = {key: filler(item) for key, item in written.items()}
        return lambda facts: {key: item(facts) for key, item in fields.items()}
    if (path := path_of(written)) is None:
        return lambda facts: written
    get = getter(path)

    def value_of(facts: Facts) -> Any:
        if (value := get(facts)) is None or value is BLOCKED:
            raise Missing(written[1:])
        return value

    return value_of
