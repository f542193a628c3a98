"""JSON that every reader understands the same way, or an error that names the cause."""

import json
import math
from codecs import BOM_UTF8
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

import msgspec

from custos.errors import InvalidInput

MAX_DEPTH = 64

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


def loads(data: bytes, *, max_depth: int = MAX_DEPTH, exact_numbers: bool = True) -> Any:
    """Parse `data`, refusing duplicate keys, NaN, lone surrogates, NUL and deep nesting.

    A number that would lose digits as a float is refused too, unless `exact_numbers` is off.
    """
    try:
        value = _decode(data.removeprefix(BOM_UTF8))
        # Text that is written back byte for byte has lost no duplicate key and no digit.
        if _encode(value) != data:
            value = _parse_slowly(data, exact_numbers)
    except RecursionError:
        too_deep()
    except (msgspec.DecodeError, UnicodeError) as error:
        # It names most causes. What only it can read would fail at the next reader.
        _parse_slowly(data, exact_numbers)
        raise InvalidInput(f"invalid JSON: {error}", code="invalid_json") from None
    if data.count(b"{") + data.count(b"[") > max_depth:
        _check_depth(value, max_depth)
    if b"\\u0000" in data and b"\\u0000" in data.replace(b"\\\\", b""):
        raise InvalidInput("a string holds a NUL character (\\u0000)", code="nul_character")
    return value


def is_surely_strict(written: bytes) -> bool:
    """Tell whether `loads` is sure to accept text that this process wrote from plain values."""
    return b"\\u0000" not in written and written.count(b"{") + written.count(b"[") <= MAX_DEPTH


def _parse_slowly(data: bytes, exact_numbers: bool) -> Any:
    try:
        value = json.loads(
            data.decode("utf-8-sig"),
            object_pairs_hook=_object,
            parse_constant=_not_finite,
            parse_float=exact_float if exact_numbers else _float,
        )
        _encode(value)
    except InvalidInput:
        raise
    except RecursionError:
        too_deep()
    except UnicodeDecodeError as error:
        raise InvalidInput(f"the text is not UTF-8 (byte {error.start})", code="invalid_json") from None
    except UnicodeEncodeError:
        raise InvalidInput("a string holds a lone surrogate", code="lone_surrogate") from None
    except ValueError as error:
        raise InvalidInput(f"invalid JSON: {error}", code="invalid_json") from None
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) != len(pairs):
        raise InvalidInput("an object has a duplicate key", code="duplicate_key")
    return value


def _float(text: str) -> float:
    value = float(text)
    return value if math.isfinite(value) else _not_finite(text)


def exact_float(text: str) -> float:
    """Return the float that prints as the same number as `text`, or raise `InvalidInput` if none does."""
    value = _float(text)
    with suppress(InvalidOperation):  # An exponent past Decimal's range.
        if repr(value) == text or Decimal(repr(value)) == Decimal(text):
            return value
    raise InvalidInput(
        "a number has more digits than a float holds: round it, or send it as a string", code="inexact_number"
    )


def _not_finite(text: str) -> NoReturn:
    raise InvalidInput("a number is NaN, Infinity or too large for a float", code="not_finite")


def too_deep() -> NoReturn:
    raise InvalidInput(f"nesting is deeper than {MAX_DEPTH} levels", code="too_deep") from None


def _check_depth(value: Any, max_depth: int) -> None:
    level = [value] if isinstance(value, (dict, list)) else []
    for _ in range(max_depth):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    too_deep()
