"""JSON-RPC messages: telling a tool call from everything else, whatever its spelling, and writing answers."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import msgspec

from custos.errors import InvalidInput
from custos.protocol import strictjson
from custos.protocol.canonical import canonical, sha256
from custos.tracing import parse_traceparent

Message = dict[str, Any]
Id = str | int | float

CALL = "tools/call"
MAX_MESSAGE_BYTES = 256 * 2**20
TOO_LARGE = f"a message may take {MAX_MESSAGE_BYTES // 2**20} MiB"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
TOKEN_KEY = "custos_token"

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


class ToolCall:
    """A `tools/call` request."""

    def __init__(self, id: Id, params: Mapping[str, Any]) -> None:
        self.id, self.params = id, params
        self.name: str = params.get("name")  # type: ignore[assignment]
        self.args: dict[str, Any] = {} if params.get("arguments") is None else params["arguments"]
        self.meta: dict[str, Any] = params.get("_meta") or {}
        if not (isinstance(self.name, str) and isinstance(self.args, dict) and isinstance(self.meta, dict)):
            raise InvalidInput("a call needs a `name` that is text; `arguments` and `_meta` must be objects")
        self.modern = VERSION_KEY in self.meta

    @cached_property
    def identity(self) -> tuple[str, str]:
        """Equal for calls of the same tool with the same arguments."""
        return self.name, sha256(canonical(self.args))

    @property
    def trace_id(self) -> str | None:
        found = parse_traceparent(str(self.meta.get("traceparent")))
        return found[0] if found else None

    def released(self, tool: str, args: dict[str, Any], token: str | None) -> dict[str, Any]:
        """The params to run with. Only the gate's token goes on, never one that the client brought."""
        params = {**self.params, "name": tool}
        if args or "arguments" in params:
            params["arguments"] = args
        if token:
            params["_meta"] = {**self.meta, TOKEN_KEY: token}
        elif TOKEN_KEY in self.meta:
            params["_meta"] = {key: value for key, value in self.meta.items() if key != TOKEN_KEY}
        return params

    def failure(self, text: str) -> dict[str, Any]:
        """A result that tells the model why it gets no output."""
        result = {"content": [{"type": "text", "text": text}], "isError": True}
        return {**result, "resultType": "complete"} if self.modern else result

    def refusal(self, text: str) -> Message:
        if self.params.get("task") is not None:  # Its client accepts only a task or an error.
            return error(self.id, REFUSED, text)
        return {"jsonrpc": "2.0", "id": self.id, "result": self.failure(text)}


def request(id: Id, method: str, params: Mapping[str, Any]) -> Message:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(name: str, **params: Any) -> Message:
    return {"jsonrpc": "2.0", "method": f"notifications/{name}", "params": params}


def error(id: Id | None, code: int, text: str) -> Message:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}}


def not_run(cause: object) -> str:
    return f"Custos could not judge this call: {cause}. The tool did not run."


def id_of(message: Mapping[str, Any], key: str = "id") -> Id | None:
    return value if type(value := message.get(key)) in (str, int, float) else None


def part(message: Any, key: str) -> dict[str, Any]:
    """The object under `key`; an empty one where there is anything else."""
    return value if isinstance(message, dict) and isinstance(value := message.get(key), dict) else {}


def members(value: Any) -> list[Message]:
    """The messages in a batch, or the one message."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def read_client(data: bytes) -> ToolCall | list[Message]:
    """A call to judge, or messages that no reader could take for one. Anything else raises `Rejected`."""
    flaw: InvalidInput | None = None
    try:
        # Arguments lie two levels down.
        value = strictjson.loads(data, max_depth=strictjson.MAX_DEPTH + 2)
    except InvalidInput as problem:
        # What is too odd to judge (a NUL, half an emoji) is no reason to stop other messages.
        value, flaw = _read_flawed(data), problem
    messages = members(value)
    if not messages or (isinstance(value, list) and len(messages) != len(value)):
        raise Rejected(error(None, INVALID_REQUEST, "expected a JSON-RPC message"))
    for message in messages:
        if _ambiguous(message, ("method", "params", "id")) or not isinstance(message.get("method", ""), str):
            raise Rejected(
                error(id_of(message), INVALID_REQUEST, "give `method` (text), `params` and `id` once")
            )
    if not any(message.get("method", "").strip().casefold() == CALL for message in messages):
        return messages
    if isinstance(value, list):
        text = "Custos takes no batch that holds a tools/call: send each message by itself"
        answers = [error(id, INVALID_REQUEST, text) for item in messages if (id := id_of(item)) is not None]
        raise Rejected(answers or error(None, INVALID_REQUEST, text), answerable=bool(answers))
    return _read_call(value, flaw)


def _read_call(message: Message, flaw: InvalidInput | None) -> ToolCall:
    id, params = id_of(message), part(message, "params")
    if id is None:
        raise Rejected(error(None, INVALID_REQUEST, "a tools/call needs an id"), answerable="id" in message)
    if _ambiguous(params, ("name", "arguments", "_meta")):
        raise Rejected(error(id, INVALID_PARAMS, "give `name`, `arguments` and `_meta` once"))
    try:
        call = ToolCall(id, params)
    except InvalidInput as problem:
        raise Rejected(error(id, INVALID_PARAMS, str(problem))) from None
    if flaw:
        raise Rejected(call.refusal(not_run(flaw)))
    return call


class _AsWritten(dict[str, Any]):
    """An object that remembers its keys, repeated ones too."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.written = [key for key, _ in pairs]


def _read_flawed(data: bytes) -> Any:
    try:
        value = json.loads(data.decode("utf-8-sig"), object_pairs_hook=_AsWritten)
        encode([id_of(message) for message in members(value)])  # An id must be fit to send back.
    except (ValueError, RecursionError):
        raise Rejected(error(None, PARSE_ERROR, "the message is not JSON in UTF-8")) from None
    return value


def _ambiguous(fields: Mapping[str, Any], names: tuple[str, ...]) -> bool:
    """Whether readers could disagree on `names`: some take the first of two keys, and Go's ignores case."""
    keys: Iterable[str] = getattr(fields, "written", fields)
    found = [key for key in keys if key.casefold() in names]
    return len(found) != len(set(found).intersection(names))
