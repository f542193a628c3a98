"""JSON-RPC messages: their parts, their error codes, and writing them."""

from collections.abc import Mapping
from typing import Any

import msgspec

Message = dict[str, Any]
Id = str | int | float

MAX_MESSAGE_BYTES = 256 * 2**20
TOO_LARGE = f"a message may take {MAX_MESSAGE_BYTES // 2**20} MiB"
FIRST_MODERN_REVISION = "2026-07-28"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
#: What every request's `_meta` has since 2026-07-28, in place of a handshake.
MODERN_ENVELOPE = (VERSION_KEY, CAPABILITIES_KEY, "io.modelcontextprotocol/clientInfo")

PARSE_ERROR, INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS, INTERNAL_ERROR = (
    -32700,
    -32600,
    -32601,
    -32602,
    -32603,
)
HEADER_MISMATCH = -32020
#: Our own code, outside the ranges that JSON-RPC and MCP reserve.
REFUSED = 403

encode = msgspec.json.Encoder().encode


class Rejected(Exception):
    """A client's message that must not be forwarded. `answer` is what it gets instead."""

    def __init__(self, answer: Message | list[Message], *, answerable: bool = True) -> None:
        self.answer, self.answerable = answer, answerable


def request(id: Id, method: str, params: Mapping[str, Any]) -> Message:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(name: str, **params: Any) -> Message:
    return {"jsonrpc": "2.0", "method": f"notifications/{name}", "params": params}


def error(id: Id | None, code: int, text: str) -> Message:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}}


def is_reply(message: Message) -> bool:
    """Some servers write every field, `"method": null` too, and some clients read that as a reply."""
    return "method" not in message or message.get("result") is not None or message.get("error") is not None


def not_run(cause: object) -> str:
    return f"Custos could not judge this call: {cause}. The tool did not run."


def id_of(message: Mapping[str, Any], key: str = "id") -> Id | None:
    return value if type(value := message.get(key)) in (str, int, float) else None


def part(message: Any, key: str) -> dict[str, Any]:
    """The object under `key`; an empty one where there is anything else."""
    return value if isinstance(message, dict) and isinstance(value := message.get(key), dict) else {}


def members(value: Any) -> list[Message]:
    """The messages in a batch, or the one message."""
    if isinstance(value, list):
        return [item for item in value if isinstance(item, dict)]
    return [value] if isinstance(value, dict) else []
