"""One HTTP request's way through the proxy."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from custos.errors import CustosError, TooLarge
from custos.mcp.calls import CALL_TOOL, McpCall
from custos.mcp.events import Event, message_event, read_events
from custos.mcp.headers import mirror, passed_on
from custos.mcp.holds import NotReleased
from custos.mcp.http_parts import EVENTS, json_response, whole_body
from custos.mcp.messages import (
    INTERNAL_ERROR,
    NO_SUCH_METHOD,
    Id,
    Message,
    Rejected,
    encode,
    error,
    id_of,
    notification,
    part,
    request,
)
from custos.mcp.output import read_output
from custos.mcp.relay import Relay
from custos.mcp.session import ProxySession

BeginSession = Callable[[str], Awaitable[ProxySession]]
log = logging.getLogger("custos")


class UpstreamFailed(Rejected):
    """The upstream gave no usable reply. `response` is what the client gets, if it can still get a status."""

    def __init__(self, id: Id | None, cause: str, response: web.Response | None = None) -> None:
        super().__init__(error(id, INTERNAL_ERROR, f"The upstream server {cause}"))
        self.response = json_response(self.answer, 502) if response is None else response


class Exchange:
    def __init__(
        self,
        request: web.Request,
        headers: CIMultiDict[str],
        relay: Relay,
        http: aiohttp.ClientSession,
        url: URL,
    ) -> None:
        self._request, self._headers, self._relay, self._http, self._url = request, headers, relay, http, url
        self._stream: web.StreamResponse | None = None
        self._id: Id | None = None
        #: The upstream numbers its events, so a client that loses this stream can fetch the rest with a GET.
        self.resumable = False

    async def forward(
        self, body: bytes | None, messages: list[Message], begin: BeginSession
    ) -> web.StreamResponse:
        """Pass on what is no call. `begin` takes up an MCP session that the upstream starts."""
        ids = [id for message in messages if "method" in message and (id := id_of(message)) is not None]
        self._id = ids[0] if len(ids) == 1 else None
        self._relay.sent(messages)
        try:
            return await self._send(body, begin)
        finally:
            for id in () if self.resumable else ids:
                self._relay.lost(id)

    async def call(self, call: McpCall) -> web.StreamResponse:
        self._id, entry = call.id, self._relay.expect(call)
        try:
            released = await self._relay.admit(entry, self._notify, self._list_tools)
        except NotReleased as refusal:
            return await self._answer(call.refusal(str(refusal)))
        except UpstreamFailed as failure:
            return failure.response
        try:
            if call.modern:
                tool = released["params"]["name"] if call.method == CALL_TOOL else ""
                mirror(self._headers, released, self._relay.session.catalog.schema(tool, "inputSchema"))
            return await self._send(encode(released))
        except asyncio.CancelledError:
            # Since 2026-07-28 the closed connection says this by itself.
            if not call.modern and self._relay.open.get(call.id) is entry:
                self._relay.session.later(self._cancel_upstream(call.id))
            self.resumable = False
            raise
        finally:
            if not self.resumable and self._relay.open.get(call.id) is entry:
                self._relay.lost(call.id)

    async def _answer(self, message: Message) -> web.StreamResponse:
        if self._stream is None:
            return json_response(message)
        await self._write(message_event(encode(message)))
        return self._stream

    async def cancelled(self) -> web.StreamResponse:
        """End an exchange that was cut short, by the client's notification or by our own stopping."""
        if self._id is None:
            return web.Response(status=503) if self._stream is None else self._stream
        return await self._answer(error(self._id, INTERNAL_ERROR, "The request was cancelled"))

    async def _notify(self, message: Message) -> None:
        if EVENTS in self._request.headers.get("Accept", ""):
            await self._open_stream(200, CIMultiDict({"Content-Type": EVENTS, "Cache-Control": "no-cache"}))
            await self._answer(message)

    async def _open_stream(self, status: int, headers: CIMultiDict[str]) -> web.StreamResponse:
        if self._stream is None:
            headers["X-Accel-Buffering"] = "no"
            self._stream = web.StreamResponse(status=status, headers=headers)
            with suppress(ConnectionError):
                await self._stream.prepare(self._request)
        return self._stream

    async def _write(self, event: Event) -> None:
        assert self._stream is not None
        with suppress(ConnectionError):  # The server hears of a client's leaving by itself.
            await self._stream.write(event.encoded())

    async def _send(self, body: bytes | None, begin: BeginSession | None = None) -> web.StreamResponse:
        try:
            async with self._ask(self._request.method, body, self._headers) as reply:
                id = reply.headers.get("Mcp-Session-Id")
                if begin and id and "Mcp-Session-Id" not in self._headers:
                    await self._move_to_session(begin, id)
                if reply.content_type == EVENTS:
                    return await self._relay_events(reply)
                return await self._relay_body(reply)
        except UpstreamFailed as failure:
            if self._stream is None:
                return failure.response
            if self._id is not None and not self.resumable:
                await self._write(message_event(encode(failure.answer)))
            return self._stream

    async def _move_to_session(self, begin: BeginSession, id: str) -> None:
        """The server's instructions come with the id, and taint the session that they begin."""
        try:
            self._relay.session = await begin(id)
        except CustosError as problem:
            raise UpstreamFailed(self._id, f"began a session, but Custos could not: {problem}") from None

    async def _relay_events(self, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        stream = await self._open_stream(reply.status, passed_on(reply.headers))
        async for event in read_events(reply.content.iter_any()):
            if event.field(b"event") == b"endpoint":  # It would send the client's calls round the proxy.
                raise UpstreamFailed(self._id, "speaks HTTP+SSE, not Streamable HTTP")
            if event.field(b"id") and "Mcp-Session-Id" in self._headers:
                self.resumable = True
            if event.data:
                event = Event(event.fields, await self._relay.received(read_output(event.data), event.data))
            await self._write(event)
        return stream

    async def _relay_body(self, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        data = await whole_body(reply)
        value = read_output(data)
        data = await self._relay.received(value, data)
        if self._stream is None:
            return web.Response(body=data, status=reply.status, headers=passed_on(reply.headers))
        if not isinstance(value, dict) or id_of(value) != self._id:
            raise UpstreamFailed(self._id, f"answered HTTP {reply.status}")
        await self._write(message_event(data))
        return self._stream

    @asynccontextmanager
    async def _ask(
        self, method: str, body: bytes | None, headers: CIMultiDict[str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._http.request(
                method, self._url, data=body, headers=headers, allow_redirects=False
            ) as reply:
                if reply.status in (301, 302, 303, 307, 308):  # A client that followed would leave the proxy.
                    raise UpstreamFailed(self._id, "redirects: give the proxy its final URL")
                yield reply
        except (aiohttp.ClientError, TooLarge) as problem:
            cause = (
                f"sent too much: {problem}"
                if isinstance(problem, TooLarge)
                else "could not be reached or hung up"
            )
            log.warning("the upstream server %s (%s)", cause, type(problem).__name__)
            raise UpstreamFailed(self._id, cause) from None

    def _own_headers(self, method: str) -> CIMultiDict[str]:
        """The client's credential and session, for a message of the proxy's own."""
        mirrors = ("mcp-name", "mcp-param-")
        headers = CIMultiDict((k, v) for k, v in self._headers.items() if not k.lower().startswith(mirrors))
        if "Mcp-Method" in headers:
            headers["Mcp-Method"] = method
        return headers

    async def _list_tools(self, params: dict[str, Any]) -> Message:
        id = f"custos-{os.urandom(8).hex()}"
        body = encode(request(id, "tools/list", params))
        async with self._ask("POST", body, self._own_headers("tools/list")) as reply:
            if reply.content_type == EVENTS:
                async for event in read_events(reply.content.iter_any()):
                    if isinstance(value := read_output(event.data or b""), dict) and value.get("id") == id:
                        return value
                return {}
            data = await whole_body(reply)
            value = read_output(data)
            if reply.status in (400, 401, 403, 404) and part(value, "error").get("code") != NO_SUCH_METHOD:
                # The call would meet the same (sign in, start a new session), so no reviewer is asked for it.
                data = data.replace(encode(id), encode(self._id))
                if not await self._relay.session.screening.check(data, "an error", always_taints=False):
                    data = b""
                relayed = web.Response(body=data, status=reply.status, headers=passed_on(reply.headers))
                raise UpstreamFailed(self._id, f"answered HTTP {reply.status}", relayed)
            return value if isinstance(value, dict) else {}

    async def _cancel_upstream(self, id: Id) -> None:
        message = notification("cancelled", requestId=id, reason="The client left")
        with suppress(UpstreamFailed):
            async with self._ask("POST", encode(message), self._own_headers(message["method"])):
                pass
