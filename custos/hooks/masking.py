"""Masks secrets in a tool's output, in the form in which a host gives it."""

import json
import re
from typing import Any

from custos.protocol.answers import Redaction

NOTICE = "Custos replaced secrets in this output with [redacted]. Do not write that mark over the real ones."
#: The fields in which hosts put images and other files. Their base64 may hold a key's shape by chance.
_FILE_FIELDS = ("base64", "data", "blob", "url", "image_url")
_FILE = re.compile(r"(data:[^,]*;base64,)?[A-Za-z0-9+/]{256,}={0,2}")


def masked(output: Any, redaction: Redaction) -> Any:
    """Return the output with its secrets masked, or the same object if it holds none."""
    from custos.trust import secrets

    if isinstance(output, dict):
        fields = {
            secrets.masked(name, redaction): value if _is_file(name, value) else masked(value, redaction)
            for name, value in output.items()
        }
        return output if fields == output else fields
    if isinstance(output, list):
        items = [masked(item, redaction) for item in output]
        return output if items == output else items
    return secrets.masked(output, redaction)


def _is_file(name: str, value: Any) -> bool:
    return name in _FILE_FIELDS and isinstance(value, str) and bool(_FILE.fullmatch(value))


def as_text(output: Any) -> str:
    """Return output for a host that takes only text in its place."""
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
