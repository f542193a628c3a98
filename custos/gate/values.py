"""Python values as the JSON that a policy judges and a reviewer sees."""

import base64
import math
import os
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec

from custos.errors import InvalidInput
from custos.protocol.canonical import canonical, sha256
from custos.protocol.strictjson import MAX_DEPTH, too_deep

_AS_IS = frozenset({str, int, bool, type(None)})
_BINARY = (bytes, bytearray, memoryview)


def plain(value: Any, depth: int = MAX_DEPTH) -> Any:
    """A JSON copy of `value`. Nothing is dropped or blurred: what has no JSON form is refused."""
    if type(value) in _AS_IS:
        return value
    if isinstance(value, (dict, list, tuple, Mapping)):
        if depth == 0:
            too_deep()
        if isinstance(value, (list, tuple)):
            return [plain(item, depth - 1) for item in value]
        copy = {
            key if type(key) is str else str(plain(key)): item
            if type(item) in _AS_IS
            else plain(item, depth - 1)
            for key, item in value.items()
        }
        if len(copy) != len(value):
            raise InvalidInput("two keys are the same as text", code="duplicate_key")
        return copy
    if isinstance(value, (float, Decimal)):
        if not math.isfinite(value):
            raise InvalidInput("a number is NaN or Infinity", code="not_finite")
        return float(value)
    if isinstance(value, _BINARY):
        # Not a bare string: a path given as bytes would slip past a rule on its text.
        return {"base64": base64.b64encode(value).decode()}
    return plain(msgspec.to_builtins(value, builtin_types=(*_BINARY, Decimal), enc_hook=_unusual), depth)


def _unusual(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    raise InvalidInput(f"a value of type {type(value).__name__} has no JSON form", code="invalid_json")


def released_args(given: Mapping[str, Any], released: dict[str, Any]) -> dict[str, Any]:
    """The released arguments, as the caller's own objects wherever those still say the same."""
    return {
        name: given[name] if name in given and canonical(plain(given[name])) == canonical(value) else value
        for name, value in released.items()
    }


def result_hash(output: Any) -> str | None:
    """None for output that has no JSON form, such as an open file."""
    try:
        return sha256(canonical(plain(output)))
    except Exception:
        return None
