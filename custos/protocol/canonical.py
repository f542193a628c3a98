"""RFC 8785 bytes of arguments and results, and their hashes."""

import hashlib
import hmac
import math
import re
from decimal import Decimal
from typing import Any

import msgspec

from custos.errors import InvalidInput

#: Sorted, compact JSON. It is canonical for ledger records, which hold no floats.
sorted_json = msgspec.json.Encoder(order="sorted").encode
_in_order = msgspec.json.Encoder().encode

# Where sorted_json may differ from RFC 8785: whole or exponent floats, NaN (written as null), and keys
# past the Basic Multilingual Plane, which sort by UTF-16 units. A false alarm only costs time.
_MAY_DIFFER = re.compile(rb"(?:\.0|e-?\d+|null)(?:[,\]}]|$)|0\.0000|[\xf0-\xf4]")
#: Longer text takes longer to search than to read and write again.
_WORTH_SEARCHING = 160
_EXACT = frozenset({str, int, bool, type(None)})
_with_canonical_floats = msgspec.json.Decoder(float_hook=lambda text: _number(float(text))).decode


def _has_astral(data: bytes) -> bool:
    return not data.isascii() and any(lead in data for lead in range(0xF0, 0xF5))


def canonical(value: Any) -> bytes:
    """RFC 8785 bytes of a JSON value. Integers past 2**53 keep their digits."""
    try:
        data = sorted_json(value)
        if type(value) is dict and data.isascii() and _EXACT.issuperset(map(type, value.values())):
            return data
        if len(data) < _WORTH_SEARCHING and not _MAY_DIFFER.search(data):
            return data
        if _has_astral(data) or (b"null" in data and msgspec.json.decode(data) != value):
            return _in_order(_normalised(value))
        return _in_order(_with_canonical_floats(data))
    except UnicodeEncodeError:
        raise InvalidInput("a string holds a lone surrogate", code="lone_surrogate") from None
    except RecursionError:
        raise InvalidInput("nesting is too deep", code="too_deep") from None
    except TypeError as error:
        raise InvalidInput(f"not a JSON value: {error}", code="invalid_json") from None


def _normalised(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normalised(value[key]) for key in sorted(value, key=lambda k: k.encode("utf-16-be"))}
    if isinstance(value, (list, tuple)):
        return [_normalised(item) for item in value]
    if isinstance(value, float):
        return _number(value)
    return value


def _number(value: float) -> msgspec.Raw:
    return msgspec.Raw(_digits(value))


def _digits(value: float) -> str:
    """A float as ECMAScript prints it."""
    if not math.isfinite(value):
        raise InvalidInput("a number is NaN or Infinity", code="not_finite")
    if value == 0:
        return "0"
    text = repr(value)
    if "e" not in text:
        return text.removesuffix(".0")
    if 1e-6 <= abs(value) < 1e21:
        return format(Decimal(text), "f")
    mantissa, exponent = text.split("e")
    return f"{mantissa}e{int(exponent):+d}"


def sha256(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def salted(salt: bytes, data: bytes) -> str:
    """The form in which the ledger holds arguments, results, comments and sources."""
    # `hmac.digest` would give up the interpreter, which is costly among threads.
    return "hmac-sha256:" + hmac.new(salt, data, "sha256").hexdigest()


def derive_salt(secret: bytes, actor_id: str, subject: str) -> bytes:
    """The salt of one agent's call (`subject` is its id), from a 32-byte secret."""
    return hashlib.blake2b(f"{actor_id}\0{subject}".encode(), key=secret, digest_size=16).digest()
