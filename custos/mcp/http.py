"""The proxy over Streamable HTTP."""

import asyncio
import logging
import signal
import warnings
from collections.abc import Collection
from functools import partial
from urllib.parse import unquote_plus, urlsplit

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from custos.errors import InvalidInput
from custos.gate.network import is_loopback, proxy_for
from custos.mcp.calls import McpCall
from custos.mcp.client_messages import read_client
from custos.mcp.exchange import JSON, Exchange, json_response
from custos.mcp.headers import check_mirrors, is_foreign, passed_on
from custos.mcp.http_sessions import HttpSessions
from custos.mcp.messages import (
    FIRST_MODERN_REVISION,
    INVALID_REQUEST,
    MAX_MESSAGE_BYTES,
    TOO_LARGE,
    Message,
    Rejected,
    error,
)
from custos.mcp.recent import Recent
from custos.mcp.relay import Relay
from custos.mcp.session import SHUTDOWN_SECONDS
from custos.mcp.upstream import without_key

MAX_HEADER_BYTES = 2**16
log = logging.getLogger("custos")


async def serve(sessions: HttpSessions, listen: str, upstream: str, origins: Collection[str]) -> int:
    """Relay until a signal comes. Returns the exit status."""
    address, target = _address(listen), _url(upstream, "--upstream")
    allowed = [_url(origin, "--allow-origin").origin() for origin in origins]
    way = proxy_for(urlsplit(str(target.origin())))
    warnings.filterwarnings("ignore", "Sending a large body", ResourceWarning)
    logging.getLogger("aiohttp.server").addFilter(_without_exception_text)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with aiohttp.ClientSession(
        # Idle connections go before the upstream drops them (Node: 5 s), since a POST can't be sent twice.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        proxy=way.geturl() if way else None,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_field_size=MAX_HEADER_BYTES,
        read_bufsize=2**20,
    ) as http:
        proxy = _Proxy(sessions, http, target, allowed, is_loopback(address.host))
        app = web.Application(client_max_size=MAX_MESSAGE_BYTES)
        app.router.add_route("*", "/{path:.*}", proxy.handle)
        app.on_response_prepare.append(proxy.share_with_origin)
        runner = web.AppRunner(
            app,
            handler_cancellation=True,
            access_log=None,
            shutdown_timeout=SHUTDOWN_SECONDS,
            max_field_size=MAX_HEADER_BYTES,
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, address.host, address.explicit_port).start()
            log.info("listening on %s", address.with_port(runner.addresses[0][1]).with_path(target.path))
            await stop.wait()
            await proxy.stop()
        finally:
            await runner.cleanup()
    return 0


def _without_exception_text(record: logging.LogRecord) -> bool:
    """A parser's error quotes the request, which may hold a credential or arguments."""
    if record.exc_info and record.exc_info[0]:
        record.msg, record.exc_info = f"{record.msg} ({record.exc_info[0].__name__})", None
    return True


def _address(listen: str) -> URL:
    try:
        address = URL(f"http://127.0.0.1{listen}" if listen.startswith(":") else f"http://{listen}")
        if address.host and address.explicit_port is not None and address.path == "/":
            return address
    except ValueError:
        pass
    raise InvalidInput("--listen takes HOST:PORT, such as 127.0.0.1:8790")


def _url(text: str, option: str) -> URL:
    try:
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise InvalidInput(f"{option} takes a URL that starts with http:// or https://")


class _Proxy:
    def __init__(
        self,
        sessions: HttpSessions,
        http: aiohttp.ClientSession,
        upstream: URL,
        origins: list[URL],
        on_loopback: bool,
    ) -> None:
        self._sessions, self._http, self._upstream = sessions, http, upstream
        self._origins, self._on_loopback = origins, on_loopback
        self._relays: Recent[Relay] = Recent(4096, seconds=86400)
        self._work: set[asyncio.Task[web.StreamResponse]] = set()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if self._is_foreign(request):
            return _refuse(403, "this Host or Origin may not use the proxy; see --allow-origin")
        if request.method not in ("POST", "GET", "DELETE", "OPTIONS"):
            return _refuse(405, "use POST, GET or DELETE")
        headers, url = self._headers(request), self._upstream
        if request.path.startswith("/.well-known/") and request.method == "GET" and ".." not in request.path:
            url = url.with_path(request.path)
        url = _with_query_of(request, url)
        body: bytes | None = None
        message: McpCall | list[Message] = []
        try:
            if request.method == "POST":
                if request.content_type != JSON:
                    return _refuse(415, f"Content-Type must be {JSON}")
                if (request.content_length or 0) > MAX_MESSAGE_BYTES:
                    return _refuse(413, TOO_LARGE)
                # It is judged as UTF-8, so no `charset` may make the upstream read something else.
                headers["Content-Type"] = JSON
                message = read_client(body := await request.read())
                check_mirrors(headers, message)
            return await self._run(request, headers, url, body, message)
        except Rejected as rejection:
            return json_response(rejection.answer, 200 if "result" in rejection.answer else 400)
        except web.RequestPayloadError:
            refusal = _refuse(400, "the body is cut off, or is not in its Content-Encoding")
            refusal.force_close()  # The connection ends here, so the client must be told not to use it again.
            return refusal

    async def _run(
        self,
        request: web.Request,
        headers: CIMultiDict[str],
        url: URL,
        body: bytes | None,
        message: McpCall | list[Message],
    ) -> web.StreamResponse:
        relay, is_stateful = self._relay(request)
        exchange = Exchange(request, headers, relay, self._http, url)
        is_call, begin = isinstance(message, McpCall), partial(self._sessions.begin, request.headers)
        work = asyncio.create_task(
            exchange.call(message) if isinstance(message, McpCall) else exchange.forward(body, message, begin)
        )
        self._work.add(work)
        work.add_done_callback(self._work.discard)
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            # The client hung up. If it can come back for the reply, the call runs on and is recorded.
            if not (is_call and exchange.resumable) and not work.cancelling():
                work.cancel()
            raise
        if work.cancelled():
            return await exchange.cancelled()
        response = work.result()
        # The specification says 404 for a forgotten session, and servers on the TypeScript SDK often say 400.
        if is_stateful and response.status in (400, 404):
            self._sessions.lost(request.headers)
        if request.method == "DELETE" and is_stateful and response.status < 300:
            relay.session.close()
            for id in list(relay.open):
                relay.lost(id)
        return response

    def _relay(self, request: web.Request) -> tuple[Relay, bool]:
        """In an MCP session a reply may come on any stream. Outside one, each request stands alone."""
        modern = request.headers.get("Mcp-Protocol-Version", "") >= FIRST_MODERN_REVISION
        session = self._sessions.of(request.headers, modern=modern, query=request.query_string)
        if modern or not request.headers.get("Mcp-Session-Id"):
            return Relay(session), False
        relay = self._relays.get(session) or Relay(session)
        self._relays.put(session, relay)
        return relay, True

    def _headers(self, request: web.Request) -> CIMultiDict[str]:
        headers = passed_on(request.headers)
        if self._upstream.user is not None:
            headers.popall("Authorization", None)
        return CIMultiDict(without_key(headers))

    def _is_foreign(self, request: web.Request) -> bool:
        return is_foreign(request.headers, self._origins, on_loopback=self._on_loopback)

    async def share_with_origin(self, request: web.Request, response: web.StreamResponse) -> None:
        """Let a page read the proxy's own answers, such as a denial. The upstream answers preflights."""
        if request.method == "POST" and "Origin" in request.headers and not self._is_foreign(request):
            response.headers.setdefault("Access-Control-Allow-Origin", request.headers["Origin"])

    async def stop(self) -> None:
        for work in self._work:
            if not work.cancelling():
                work.cancel()
        sessions = self._sessions.all.values()
        for session in sessions:
            session.close()
        if self._work:
            await asyncio.wait(self._work, timeout=SHUTDOWN_SECONDS)
        await asyncio.gather(*(session.drain(SHUTDOWN_SECONDS) for session in sessions))


def _with_query_of(request: web.Request, url: URL) -> URL:
    """Return `url` with the client's query string after its own, whose parameters stand."""
    if not (given := request.rel_url.raw_query_string):
        return url
    kept = [
        pair
        for pair in given.split("&")
        if unquote_plus(pair.partition("=")[0]) not in url.query and without_key({"": unquote_plus(pair)})
    ]
    query = "&".join(filter(None, [url.raw_query_string, *kept]))
    return URL(f"{url.with_query(None).with_fragment(None)}?{query}", encoded=True)


def _refuse(status: int, text: str) -> web.Response:
    return json_response(error(None, INVALID_REQUEST, text), status)
