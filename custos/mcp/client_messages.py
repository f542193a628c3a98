"""Reading a client's message: telling a call from everything else, whatever its spelling."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from custos.errors import InvalidInput
from custos.mcp.calls import McpCall, is_call
from custos.mcp.messages import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    PARSE_ERROR,
    Message,
    Rejected,
    encode,
    error,
    id_of,
    members,
    not_run,
    part,
)
from custos.protocol import strictjson


def read_client(data: bytes) -> McpCall | list[Message]:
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
    has_call = False
    for message in messages:
        method = message.get("method", "")
        if _ambiguous(message, ("method", "params", "id")) or not isinstance(method, str):
            raise Rejected(
                error(id_of(message), INVALID_REQUEST, "give `method` (text), `params` and `id` once")
            )
        has_call |= is_call(method, has_id="id" in message)
    if not has_call:
        return messages
    if isinstance(value, list):
        text = "Custos takes no batch that holds a call: send each message by itself"
        answers = [error(id, INVALID_REQUEST, text) for item in messages if (id := id_of(item)) is not None]
        raise Rejected(answers or error(None, INVALID_REQUEST, text), answerable=bool(answers))
    return _read_call(value, flaw)


def _read_call(message: Message, flaw: InvalidInput | None) -> McpCall:
    id, params = id_of(message), part(message, "params")
    if id is None:
        raise Rejected(error(None, INVALID_REQUEST, "a call needs an id"), answerable="id" in message)
    if _ambiguous(params, ("name", "uri", "arguments", "_meta")):
        raise Rejected(error(id, INVALID_PARAMS, "give `name`, `uri`, `arguments` and `_meta` once"))
    try:
        call = McpCall(id, message["method"], message.get("params"))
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
    if keys is fields and (text := "".join(keys)) == text.casefold():
        return False
    found = [key for key in keys if key.casefold() in names]
    return len(found) != len(set(found).intersection(names))
