"""The agent API over HTTP, as a bare ASGI handler: Django's middleware would cost more than the decision."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import parse_qs, unquote

import msgspec

from accounts.credentials import digest
from custos.call import MAX_REQUEST_BYTES
from custos.errors import InvalidInput, NotFound, RequestFailed, Unauthorized
from custos.protocol import requests
from decisions.batch_queue import batch_queue
from decisions.operations import LARGE_BYTES, Operation

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

#: What starts like this is the agent API's, without a look at Django's routes.
AGENT_PATHS = ("/api/v1/calls", "/api/v1/check", "/api/v1/sessions/")

_ROUTES = [
    (re.compile(path.format(id="([^/]+)") + "/?"), method, kind)
    for kind, (method, path) in requests.ROUTES.items()
]
_HEADERS = [(b"content-type", b"application/json"), (b"cache-control", b"no-store")]
_EXTRA_HEADERS = {
    401: [(b"www-authenticate", b"Bearer")],
    429: [(b"retry-after", b"1")],
    503: [(b"retry-after", b"1")],
}
_encode = msgspec.json.Encoder().encode


def key_digest(scope: Scope) -> str:
    for name, value in scope["headers"]:
        if name == b"authorization":
            scheme, _, key = value.decode("latin-1").partition(" ")
            if scheme.lower() == "bearer" and key.strip():
                return digest(key.strip())
    raise Unauthorized("send the agent's key as `Authorization: Bearer KEY`")


def _traceparent(scope: Scope) -> str | None:
    for name, value in scope["headers"]:
        if name == b"traceparent":
            return value.decode("latin-1")
    return None


async def perform(
    kind: str, id: str | None, data: bytes, key: str, traceparent: str | None = None
) -> Operation:
    answered: asyncio.Future[Operation] = asyncio.get_running_loop().create_future()

    def deliver(operation: Operation) -> None:
        if not answered.done():
            answered.set_result(operation)

    batch_queue().submit([Operation(kind, id, data, key=key, deliver=deliver, traceparent=traceparent)])
    return await answered


def json_reply(status: int, answer: Any) -> tuple[list[tuple[bytes, bytes]], bytes]:
    body = _encode(answer)
    return [*_HEADERS, (b"content-length", b"%d" % len(body)), *_EXTRA_HEADERS.get(status, ())], body


async def respond(send: Send, status: int, answer: Any, more: Sequence[tuple[bytes, bytes]] = ()) -> None:
    headers, body = json_reply(status, answer)
    await send({"type": "http.response.start", "status": status, "headers": [*headers, *more]})
    await send({"type": "http.response.body", "body": body})


async def agent_api(scope: Scope, receive: Receive, send: Send) -> None:
    try:
        method, kind, id = _route(scope["raw_path"].decode("latin-1"))
        if scope["method"] != method:
            error = RequestFailed(f"use {method} here", code="method_not_allowed", status=405)
            return await respond(send, 405, error.body(), [(b"allow", method.encode())])
        key = key_digest(scope)
        data = await _body(receive) if method == "POST" else _wait(scope) if kind == "status" else b""
        if data is None:
            return None
        # Nobody without a key gets to spend our time on parsing megabytes.
        operation = await perform("whoami", None, b"", key) if len(data) > LARGE_BYTES else None
        if operation is None or operation.status == 200:
            operation = await perform(kind, id, data, key, _traceparent(scope))
    except RequestFailed as error:
        return await respond(send, error.status, error.body())
    return await respond(send, operation.status, operation.answer)


def _route(path: str) -> tuple[str, str, str | None]:
    for pattern, method, kind in _ROUTES:
        if found := pattern.fullmatch(path):
            try:
                return method, kind, unquote(found[1], errors="strict") if pattern.groups else None
            except UnicodeDecodeError:
                raise InvalidInput("the id in the address is not UTF-8") from None
    raise NotFound("there is no such route")


async def _body(receive: Receive) -> bytes | None:
    """None if the client left before it had sent everything."""
    chunks, size = [], 0
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size > MAX_REQUEST_BYTES:
            raise requests.request_too_large()
        if not message.get("more_body"):
            return b"".join(chunks)
    return None


def _wait(scope: Scope) -> bytes:
    text = parse_qs(scope["query_string"].decode("latin-1"), keep_blank_values=True).get("wait", ["0"])[-1]
    try:
        if not (seconds := float(text)) >= 0:
            raise ValueError
    except ValueError:
        raise InvalidInput("`wait` must be a number of seconds, 0 or more") from None
    return _encode({"wait": min(seconds, requests.MAX_WAIT_SECONDS)})
