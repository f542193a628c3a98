"""An MCP session with a server over Streamable HTTP, or over the older HTTP+SSE transport."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from custos.errors import TooLarge
from custos.gate.network import proxy_for
from custos.mcp.events import read_events
from custos.mcp.gateway.config import Server
from custos.mcp.gateway.connection import Connection, Hear, ServerDown, SessionLost
from custos.mcp.gateway.oauth import SignIn
from custos.mcp.headers import mirror
from custos.mcp.http_parts import EVENTS, JSON, whole_body
from custos.mcp.messages import FIRST_MODERN_REVISION, Id, Message, encode, id_of, part
from custos.mcp.output import read_output

#: How long to wait before opening a stream again that the server closed.
REOPEN_SECONDS = 1.0
#: How long a stream may stay open after its reply, so that its connection can be used again.
LINGER_SECONDS = 0.05


class HttpConnection(Connection):
    """Sends only the file's headers and the gateway's own token: nothing of a client's."""

    def __init__(self, server: Server, hear: Hear, http: aiohttp.ClientSession, sign_in: SignIn) -> None:
        super().__init__(server, hear)
        self._http, self._sign_in, self._url = http, sign_in, URL(server.url)
        way = proxy_for(urlsplit(str(self._url.origin())))
        self._proxy = way.geturl() if way else None
        self._session_id = ""
        #: Over HTTP+SSE, where messages go. All replies then come on one stream.
        self._endpoint: URL | None = None

    async def _open(self) -> None:
        await self._sign_in.load()
        if self.server.type == "sse":
            await self._open_only_stream()

    async def start(self, hello: dict[str, Any]) -> None:
        await super().start(hello)
        if self._session_id:
            self._beside(self._listen())

    async def _send(self, message: Message, schema: dict[str, Any] | None = None) -> None:
        id = id_of(message) if "method" in message else None
        headers = CIMultiDict({"Content-Type": JSON, "Accept": f"{JSON}, {EVENTS}"})
        if self.revision == FIRST_MODERN_REVISION and "method" in message:
            headers["Mcp-Method"] = message["method"]
            mirror(headers, message, schema)
        async with self._ask("POST", headers, encode(message)) as reply:
            status, last_event = reply.status, None
            if message.get("method") == "initialize":
                self._session_id = reply.headers.get("Mcp-Session-Id", "")
            if reply.content_type == EVENTS and id is not None:
                last_event = await self._read(reply, id)
            elif (data := await whole_body(reply)) and id is not None:
                await self._receive(data if status < 400 else _refusal_of(data, id, self._session_id), id)
        if id is None or self._is_answered(id) or (self._endpoint and status < 300):
            return
        if self._session_id and status in (400, 404):  # Servers on the TypeScript SDK often say 400.
            self.end("ended its session")
            raise SessionLost(self.problem)
        if status in (404, 405) and not (self.greeting or self.server.type or self._endpoint):
            await self._open_only_stream()  # Cursor's file does not say which transport a URL speaks.
            await self._send(message)
            return
        while last_event and not self._is_answered(id):  # The server may close a stream and go on working.
            await asyncio.sleep(REOPEN_SECONDS)
            async with self._ask(
                "GET", CIMultiDict({"Accept": EVENTS, "Last-Event-ID": last_event})
            ) as reply:
                is_stream = reply.content_type == EVENTS
                last_event = (await self._read(reply, id) or last_event) if is_stream else None
        if not self._is_answered(id):
            raise ServerDown(f"answered HTTP {status} with no reply")

    async def _read(self, reply: aiohttp.ClientResponse, id: Id | None) -> str | None:
        """Take in a stream, up to the reply to `id`. Return the id of its last event."""
        last_event = None
        async for event in read_events(reply.content.iter_any()):
            last_event = event.field(b"id") or last_event
            if event.data:
                await self._receive(event.data, id)
            if id is not None and self._is_answered(id):
                with suppress(TimeoutError, aiohttp.ClientError):
                    async with asyncio.timeout(LINGER_SECONDS):
                        while await reply.content.readany():
                            pass
                break
        return last_event.decode(errors="replace") if last_event else None

    async def _listen(self) -> None:
        """Keep the stream open on which the server sends what belongs to no request."""
        was_open = False
        while not self.problem:
            with suppress(ServerDown):
                async with self._ask("GET", CIMultiDict(Accept=EVENTS)) as reply:
                    if reply.content_type == EVENTS and reply.status == 200:
                        was_open = True
                        await self._read(reply, None)
                    elif not was_open:
                        return
                    elif reply.status in (400, 404):
                        self.end("ended its session")
            await asyncio.sleep(REOPEN_SECONDS)

    async def _open_only_stream(self) -> None:
        named = asyncio.Event()

        async def read() -> None:
            try:
                async with self._ask("GET", CIMultiDict(Accept=EVENTS)) as reply:
                    if reply.content_type != EVENTS:
                        raise ServerDown(f"answered HTTP {reply.status}")
                    async for event in read_events(reply.content.iter_any()):
                        if event.field(b"event") != b"endpoint":
                            await self._receive(event.data or b"")
                            continue
                        endpoint = self._url.join(URL((event.data or b"").decode(errors="replace")))
                        if endpoint.origin() != self._url.origin():  # Its credentials would go there.
                            raise ServerDown("named an endpoint on another host")
                        self._endpoint = endpoint
                        named.set()
            except ServerDown as problem:
                self.end(str(problem))
            finally:
                self.end("hung up")
                named.set()

        self._beside(read())
        await named.wait()
        if self.problem:
            raise ServerDown(self.problem)

    @asynccontextmanager
    async def _ask(
        self, method: str, headers: CIMultiDict[str], body: bytes | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send an HTTP request, and once more with a new token if the server rejects the old one."""
        headers.update(self.server.headers)
        if self._session_id:
            headers["Mcp-Session-Id"] = self._session_id
        if self.revision:
            headers["MCP-Protocol-Version"] = self.revision
        url = self._endpoint or self._url
        try:
            for may_renew in (True, False):
                if token := self._sign_in.token:
                    headers["Authorization"] = f"Bearer {token}"
                async with self._http.request(
                    method, url, data=body, headers=headers, proxy=self._proxy, allow_redirects=False
                ) as reply:
                    if 300 <= reply.status < 400:
                        raise ServerDown("redirects: give the file its final URL")
                    if reply.status != 401:
                        yield reply
                        return
                if not (may_renew and await self._sign_in.renew(token)):
                    raise ServerDown("refused the gateway's credentials")
        except aiohttp.ClientConnectorError:
            self.end("could not be reached")
            raise ServerDown(self.problem) from None
        except (aiohttp.ClientError, TooLarge) as problem:
            raise ServerDown(f"gave no usable reply ({type(problem).__name__})") from None

    async def _shut(self) -> None:
        if self._session_id:
            with suppress(ServerDown, TimeoutError):
                async with asyncio.timeout(REOPEN_SECONDS), self._ask("DELETE", CIMultiDict()):
                    pass


def _refusal_of(body: bytes, id: Id, session_id: str) -> bytes:
    """Return the JSON-RPC error in the body of an HTTP error, unless it may be about a forgotten session."""
    failure = part(read_output(body), "error")
    if not failure or (session_id and failure.get("code") in (-32000, -32001, -32600)):
        return b""
    return encode({"jsonrpc": "2.0", "id": id, "error": failure})
