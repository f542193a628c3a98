"""Applying a policy's `redact` to an MCP message."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any

from custos.gate import Result
from custos.mcp.messages import Message

#: Fields of the protocol that no model reads, and that masking would break.
_OPAQUE = frozenset(
    ["requestState", "taskId", "progressToken", "requestId", "resultType", "type", "mimeType", "role"]
)
#: Fields that hold a server's own JSON, in which no name means anything to the protocol.
_FREE_FORM = frozenset(["structuredContent", "data"])
_DEEPEST_PROTOCOL_FIELD = 8


def masked_message(permit: Result, message: Message) -> Message:
    """Return a server's message with its secrets masked: the same object if it has none."""
    changed = {
        field: new
        for field in ("result", "error", "params")
        if (new := _masked(message.get(field), permit.masked, 0)) is not message.get(field)
    }
    return message | changed if changed else message


def _masked(value: Any, mask: Callable[[Any], Any], depth: int) -> Any:
    if depth > _DEEPEST_PROTOCOL_FIELD or not isinstance(value, dict | list):
        return mask(value)
    if isinstance(value, list):
        items = [_masked(item, mask, depth + 1) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    changed = {}
    for name, item in value.items():
        is_binary = name == "data" and value.get("type") in ("image", "audio")
        if isinstance(item, str) and (is_binary or name in _OPAQUE):
            continue
        if name == "blob" and isinstance(item, str):
            new = _masked_blob(item, mask)
        elif name in _FREE_FORM:
            new = mask(_with_masked_blobs(item, mask, depth))
        else:
            new = _masked(item, mask, depth + 1)
        if new is not item:
            changed[name] = new
    return value | changed if changed else value


def _masked_blob(blob: str, mask: Callable[[Any], Any]) -> str:
    """Mask a resource's bytes if they are text, as when a server sends a `.env` file as a blob."""
    try:
        text = b64decode(blob).decode()
    except ValueError:
        return blob
    return blob if (new := mask(text)) == text else b64encode(new.encode()).decode()


def _with_masked_blobs(value: Any, mask: Callable[[Any], Any], depth: int) -> Any:
    """Mask the blobs in a server's own JSON, where servers repeat their content."""
    if depth > _DEEPEST_PROTOCOL_FIELD or not isinstance(value, dict | list):
        return value
    new = value.copy()
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        is_blob = key == "blob" and isinstance(item, str)
        new[key] = _masked_blob(item, mask) if is_blob else _with_masked_blobs(item, mask, depth + 1)
    return value if new == value else new
