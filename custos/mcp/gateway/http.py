"""The gateway over Streamable HTTP, for many clients at once."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from aiohttp import web

from custos.errors import CustosError, Unauthorized
from custos.mcp import saved_holds
from custos.mcp.calls import McpCall
from custos.mcp.events import message_event
from custos.mcp.gateway.client import Settings, read_one
from custos.mcp.gateway.config import state_folder
from custos.mcp.gateway.http_sessions import HttpSession, HttpSessions, Stream
from custos.mcp.gateway.keys import Caller, Keys
from custos.mcp.gateway.listings import LISTINGS
from custos.mcp.headers import check_mirrors
from custos.mcp.holds import PROGRESS_SECONDS
from custos.mcp.http_parts import EVENTS, JSON, Listener, read_post, refuse
from custos.mcp.messages import INTERNAL_ERROR, encode, error, id_of, part
from custos.mcp.session import SHUTDOWN_SECONDS

#: Under the minute after which balancers drop a silent connection.
KEEP_ALIVE_SECONDS = 15.0
_STREAM_HEADERS = {"Content-Type": EVENTS, "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


async def serve(
    settings: Settings,
    caller: Caller | None,
    *,
    listen: str,
    origins: Collection[str],
    hold_seconds: float,
    idle_seconds: float,
    session: str | None,
) -> int:
    """Serve until a signal comes. All clients act as `caller`; without one, each sends its own key."""
    held_folder = state_folder("mcp-held")
    keys, sessions = Keys(hold_seconds, held_folder), HttpSessions(settings, session)

    async def tidy() -> None:
        while True:
            await asyncio.sleep(min(idle_seconds / 2, 10))
            settings.pool.stop_idle(idle_seconds)
            sessions.put_away_idle(idle_seconds)
            keys.keep_only({each.caller for each in sessions.open.values()}, 30)
            await asyncio.to_thread(saved_holds.prune, held_folder)

    async def stop() -> None:
        gateway.is_stopping = True
        await sessions.close(PROGRESS_SECONDS + SHUTDOWN_SECONDS)

    gateway, tidying = _Gateway(sessions, keys, caller), asyncio.create_task(tidy())
    try:
        await Listener(listen, origins).serve(gateway.handle, "/mcp", stop)
    finally:
        tidying.cancel()
        await asyncio.gather(settings.pool.close(), keys.close())
    return 0


class _Gateway:
    def __init__(self, sessions: HttpSessions, keys: Keys, caller: Caller | None) -> None:
        self._sessions, self._keys, self._caller = sessions, keys, caller
        self.is_stopping = False

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if request.method == "OPTIONS":
            return _preflight(request)
        if request.path.startswith("/.well-known/"):  # Clients look here for OAuth after a 401.
            return refuse(404, "the gateway has no OAuth: send your Custos key as the bearer token")
        try:
            caller = self._caller or await self._keys.caller(request.headers.get("Authorization", ""))
        except Unauthorized as problem:
            refusal = refuse(401, str(problem))
            refusal.headers["WWW-Authenticate"] = 'Bearer realm="custos"'
            return refusal
        except CustosError:
            return refuse(503, "the Custos server gave no answer, so the key could not be checked")
        message = read_one(await read_post(request)) if request.method == "POST" else None
        if self.is_stopping:
            return refuse(503, "the gateway is stopping")
        id = request.headers.get("Mcp-Session-Id", "")
        if message is None and not id:
            return refuse(405 if request.method == "GET" else 400, "this needs an Mcp-Session-Id")
        if message is not None:
            check_mirrors(request.headers, message if isinstance(message, McpCall) else [message])
        is_handshake = isinstance(message, dict) and message.get("method") == "initialize"
        if is_handshake:
            session = self._sessions.begin(caller, part(message, "params"))
        elif found := self._sessions.find(caller, id):
            session = found
        else:
            return refuse(404, "no such session: begin another")
        if message is not None:
            response = await self._post(request, session, message, may_stream=not is_handshake)
            if is_handshake:
                response.headers["Mcp-Session-Id"] = session.id
            return response
        if request.method == "DELETE":
            self._sessions.end(session)
            return web.Response()
        return await self._listen(request, session)

    async def _post(
        self, request: web.Request, session: HttpSession, message: McpCall | dict, *, may_stream: bool
    ) -> web.StreamResponse:
        """Answer with JSON, unless something has to be sent before the reply."""
        stream, may_stream = Stream(), may_stream and EVENTS in request.headers.get("Accept", "")
        work = session.client.take(
            message, stream.send if may_stream else session.stream.send, own_ids=bool(session.id)
        )
        if work is None:
            return web.Response(status=202)
        work.add_done_callback(lambda _: stream.put_nowait(None))
        try:
            if may_stream and isinstance(message, dict) and message["method"] in LISTINGS:
                first: bytes | None = b""  # A list may wait for a slow server.
            else:
                first = await _next(stream) if may_stream else await stream.get()
            if first is None:
                return web.Response(body=_reply_of(work, message), content_type=JSON)
            response = await _opened(request)
            while first is not None:
                await _write(response, first)
                first = await _next(stream)
            await _write(response, _reply_of(work, message))
            return response
        finally:
            # The client hung up. The gateway's streams can't be resumed, so nobody would get the reply.
            if not work.done() and not work.cancelling():
                work.cancel()

    async def _listen(self, request: web.Request, session: HttpSession) -> web.StreamResponse:
        stream, response = session.listen(), await _opened(request)
        session.listeners += 1
        try:
            while (data := await _next(stream)) is not None:
                if not self._caller:  # A revoked key hears no more.
                    await self._keys.caller(request.headers["Authorization"])
                await _write(response, data)
        except CustosError:
            pass
        finally:
            session.listeners -= 1
        return response


def _reply_of(work: asyncio.Task[bytes], message: McpCall | dict) -> bytes:
    if not work.cancelled():
        return work.result()
    id = message.id if isinstance(message, McpCall) else id_of(message)
    return encode(error(id, INTERNAL_ERROR, "The request was cancelled"))


async def _next(stream: Stream) -> bytes | None:
    """Return a stream's next message, or no bytes after a long silence."""
    with suppress(TimeoutError):
        async with asyncio.timeout(KEEP_ALIVE_SECONDS):
            return await stream.get()
    return b""


async def _opened(request: web.Request) -> web.StreamResponse:
    response = web.StreamResponse(headers=_STREAM_HEADERS)
    with suppress(ConnectionError):
        await response.prepare(request)
    return response


async def _write(response: web.StreamResponse, data: bytes) -> None:
    with suppress(ConnectionError):  # The server hears of a client's leaving by itself.
        await response.write(message_event(data).encoded() if data else b": waiting\n\n")


def _preflight(request: web.Request) -> web.Response:
    """Let a page of an allowed origin send its request. A foreign one was refused before this."""
    allowed = {
        "Access-Control-Allow-Origin": request.headers.get("Origin", "null"),
        "Access-Control-Allow-Methods": "POST, GET, DELETE",
        "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", ""),
    }
    return web.Response(status=204, headers=allowed)
