"""The text in whatever a tool or a retriever returns."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

CODE = (type, ModuleType, FunctionType, BuiltinFunctionType, MethodType)
_ONLY_ASCII = bytes(range(128)) + b"?" * 128
# Frameworks' documents and HTTP responses may compute these, so they are not among their stored fields.
TEXT_PROPERTIES = ("page_content", "text", "content", "body")


class Yielded(list[Any]):
    """All that a generator yielded. Unlike those of other lists, its strings are pieces of one text."""


def items(value: Any) -> list[Any]:
    """The separate pieces of content in `value`: each entry of a list, or else the value itself."""
    return list(value) if isinstance(value, (list, tuple, set, frozenset)) else [value]


def texts(value: Any) -> list[str]:
    """Every key, string and number in `value`, in order, at any depth. An iterator is not consumed."""
    found: list[str] = []
    # Holds each container, so that its id is not reused by a later temporary one.
    seen: dict[int, Any] = {}
    waiting = [iter((value,))]
    while waiting:
        for part in waiting[-1]:
            if type(part) is str:
                found.append(part)
            elif part is None or part is True or part is False:
                continue
            elif isinstance(part, (int, float)):
                with suppress(ValueError):  # An integer with more digits than Python will print.
                    found.append(str(part))
            elif id(part) not in seen:
                seen[id(part)] = part
                waiting.append(iter(_parts(part)))
                break
        else:
            waiting.pop()
    return found


def _parts(value: Any) -> Collection[Any]:
    if type(value) is list:
        return value
    if type(value) is dict or isinstance(value, Mapping):
        return [part for pair in value.items() for part in pair]
    if isinstance(value, str):
        return ["".join(value)]
    if isinstance(value, (bytes, bytearray, memoryview)):
        return _decoded(bytes(value))
    if isinstance(value, (list, tuple, set, frozenset)):
        return value
    if isinstance(value, Enum):
        return [value.value]
    return [] if isinstance(value, CODE) else _object_parts(value)


def _decoded(data: bytes) -> list[str]:
    """Return the text in bytes. A binary file decodes to stray invisible characters, which are left out."""
    text = data.decode("utf-8-sig", "replace")
    if text.count("\ufffd") <= max(8, len(text) // 100):
        return [text]
    runs = re.findall("[^\ufffd\0-\x08\x0e-\x1f]{16,}", text)
    return [data.translate(_ONLY_ASCII).decode(), *(run for run in runs if not run.isascii())]


def table_of(value: Any) -> list[Any]:
    """A table or an array as one plain container, since its `str` leaves rows out. Else nothing."""
    kind = type(value)
    for export in ("to_dict", "tolist"):
        if hasattr(kind, export) and hasattr(kind, "shape"):
            with suppress(Exception):
                return [getattr(value, export)()]
    return []


def _object_parts(value: Any) -> list[Any]:
    if table := table_of(value):
        return table
    parts = [part for pair in fields(value).items() for part in pair]
    if isinstance(value, Collection):
        with suppress(Exception):
            parts += value
    if not parts or has_own_str(type(value)):
        with suppress(Exception):
            parts.append(str(value))
    return parts


def has_own_str(kind: type) -> bool:
    """A pydantic model's only repeats its fields."""
    defined = any("__str__" in vars(base) for base in kind.__mro__[:-1])
    return defined and not hasattr(kind, "model_fields")


def fields(value: Any) -> dict[str, Any]:
    """An object's stored attributes, and the properties in which documents keep their text."""
    found = dict(getattr(value, "__dict__", ()))
    slots = [vars(base).get("__slots__", ()) for base in type(value).__mro__]
    names = [name for group in slots for name in ([group] if isinstance(group, str) else group)]
    for name in (*names, *TEXT_PROPERTIES):
        if name not in found and name not in ("__dict__", "__weakref__", "__pydantic_fields_set__"):
            with suppress(Exception):
                part = getattr(value, name)
                if name in names or isinstance(part, str):
                    found[name] = part
    return found
