"""The proxy over Streamable HTTP."""

import asyncio
from collections.abc import Collection
from functools import partial
from urllib.parse import unquote_plus, urlsplit

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from custos.gate.network import proxy_for
from custos.mcp.calls import McpCall
from custos.mcp.client_messages import read_client
from custos.mcp.exchange import Exchange
from custos.mcp.headers import check_mirrors, passed_on
from custos.mcp.http_parts import JSON, Listener, http_url, read_post, upstream_client
from custos.mcp.http_sessions import HttpSessions
from custos.mcp.messages import FIRST_MODERN_REVISION, Message
from custos.mcp.oauth_front import OAuthFront
from custos.mcp.recent import Recent
from custos.mcp.relay import Relay
from custos.mcp.session import SHUTDOWN_SECONDS
from custos.mcp.upstream import without_key


async def serve(sessions: HttpSessions, listen: str, upstream: str, origins: Collection[str]) -> int:
    """Relay until a signal comes. Returns the exit status."""
    listener, target = Listener(listen, origins), http_url(upstream, "--upstream")
    way = proxy_for(urlsplit(str(target.origin())))
    async with upstream_client(way.geturl() if way else None) as http, upstream_client() as oauth_http:
        proxy = _Proxy(sessions, http, target, OAuthFront(oauth_http, target, listener.origins))
        await listener.serve(proxy.handle, target.path, proxy.stop)
    return 0


class _Proxy:
    def __init__(
        self, sessions: HttpSessions, http: aiohttp.ClientSession, upstream: URL, oauth: OAuthFront
    ) -> None:
        self._sessions, self._http, self._upstream, self._oauth = sessions, http, upstream, oauth
        self._relays: Recent[Relay] = Recent(4096, seconds=86400)
        self._work: set[asyncio.Task[web.StreamResponse]] = set()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if (answer := await self._oauth.answer(request)) is not None:
            return answer
        headers, url = self._headers(request), self._upstream
        if request.path.startswith("/.well-known/") and request.method == "GET" and ".." not in request.path:
            url = url.with_path(request.path)
        url = _with_query_of(request, url)
        body: bytes | None = None
        message: McpCall | list[Message] = []
        if request.method == "POST":
            # It is judged as UTF-8, so no `charset` may make the upstream read something else.
            headers["Content-Type"] = JSON
            message = read_client(body := await read_post(request))
            check_mirrors(headers, message)
        response = await self._run(request, headers, url, body, message)
        if response.status in (401, 403):
            self._oauth.redirect_challenge(request, response)
        return response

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
