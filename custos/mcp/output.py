"""Reading JSON that holds a tool's output."""

import json
from typing import Any

import msgspec

_keeping_digits = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


def read_output(data: bytes) -> Any:
    """As forgiving as any client, so that whatever a model could read gets scanned. None if it isn't JSON."""
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        pass
    try:
        value = json.loads(data.decode("utf-8-sig", "replace"), parse_constant=str, strict=False)
        # Text cut in the middle of an emoji can't be hashed as it is.
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"), parse_constant=str)
    except (ValueError, RecursionError):
        return None


def read_exactly(data: bytes) -> Any:
    """Read JSON for writing it again, with each fraction left as its text. None if it isn't plain JSON."""
    try:
        return _keeping_digits(data)
    except (ValueError, RecursionError):
        return None
