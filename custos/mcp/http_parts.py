"""What the HTTP proxy and the gateway share: listening, reading requests, and the client for upstreams."""

import asyncio
import logging
import signal
import warnings
from collections.abc import Awaitable, Callable, Collection

import aiohttp
from aiohttp import web
from yarl import URL

from custos.errors import InvalidInput, TooLarge
from custos.gate.network import is_loopback
from custos.mcp.headers import is_foreign
from custos.mcp.messages import (
    INVALID_REQUEST,
    MAX_MESSAGE_BYTES,
    TOO_LARGE,
    Message,
    Rejected,
    encode,
    error,
)
from custos.mcp.session import SHUTDOWN_SECONDS

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
JSON, EVENTS = "application/json", "text/event-stream"
MAX_HEADER_BYTES = 2**16
log = logging.getLogger("custos")


class Listener:
    """An HTTP server that refuses foreign pages, and answers a rejected message."""

    def __init__(self, listen: str, origins: Collection[str]) -> None:
        self._address = _address(listen)
        self.origins = [http_url(origin, "--allow-origin").origin() for origin in origins]
        self._on_loopback = is_loopback(self._address.host)

    async def serve(self, handle: Handler, path: str, stop: Callable[[], Awaitable[None]]) -> None:
        """Serve until a signal comes, and then await `stop`. `path` is only for the log."""

        async def guarded(request: web.Request) -> web.StreamResponse:
            if self._is_foreign(request):
                return refuse(403, "this Host or Origin may not use the proxy; see --allow-origin")
            if request.method not in ("POST", "GET", "DELETE", "OPTIONS"):
                return refuse(405, "use POST, GET or DELETE")
            try:
                return await handle(request)
            except _BadBody as problem:
                return refuse(*problem.args)
            except Rejected as rejection:
                return json_response(rejection.answer, 200 if "result" in rejection.answer else 400)
            except web.RequestPayloadError:
                refusal = refuse(400, "the body is cut off, or is not in its Content-Encoding")
                refusal.force_close()  # The client must be told not to use this connection again.
                return refusal

        logging.getLogger("aiohttp.server").addFilter(_without_exception_text)
        signalled = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        app = web.Application(client_max_size=MAX_MESSAGE_BYTES)
        app.router.add_route("*", "/{path:.*}", guarded)
        app.on_response_prepare.append(self._share_with_origin)
        runner = web.AppRunner(
            app,
            handler_cancellation=True,
            access_log=None,
            shutdown_timeout=SHUTDOWN_SECONDS,
            max_field_size=MAX_HEADER_BYTES,
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, self._address.host, self._address.explicit_port).start()
            log.info("listening on %s", self._address.with_port(runner.addresses[0][1]).with_path(path))
            await signalled.wait()
            await stop()
        finally:
            await runner.cleanup()

    def _is_foreign(self, request: web.Request) -> bool:
        return is_foreign(request.headers, self.origins, on_loopback=self._on_loopback)

    async def _share_with_origin(self, request: web.Request, response: web.StreamResponse) -> None:
        """Let a page read the proxy's own answers, such as a denial."""
        if request.method != "OPTIONS" and "Origin" in request.headers and not self._is_foreign(request):
            response.headers.setdefault("Access-Control-Allow-Origin", request.headers["Origin"])
            response.headers.setdefault("Access-Control-Expose-Headers", "Mcp-Session-Id, WWW-Authenticate")


class _BadBody(Exception):
    """Holds the status and the text of a refusal."""


async def read_post(request: web.Request) -> bytes:
    """Return the body of a POST. The `Listener` answers one that can't hold a message."""
    if request.content_type != JSON:
        raise _BadBody(415, f"Content-Type must be {JSON}")
    if (request.content_length or 0) > MAX_MESSAGE_BYTES:
        raise _BadBody(413, TOO_LARGE)
    return await request.read()


def json_response(message: Message | list[Message], status: int = 200) -> web.Response:
    return web.Response(body=encode(message), status=status, content_type=JSON)


def refuse(status: int, text: str) -> web.Response:
    return json_response(error(None, INVALID_REQUEST, text), status)


def upstream_client(proxy: str | None = None) -> aiohttp.ClientSession:
    """Return an HTTP client that keeps no cookies and adds no headers of its own."""
    warnings.filterwarnings("ignore", "Sending a large body", ResourceWarning)
    return aiohttp.ClientSession(
        # Idle connections go before the upstream drops them (Node: 5 s), since a POST can't be sent twice.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        proxy=proxy,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_field_size=MAX_HEADER_BYTES,
        read_bufsize=2**20,
    )


async def whole_body(reply: aiohttp.ClientResponse) -> bytes:
    chunks, size = [], 0
    async for chunk in reply.content.iter_any():
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
            raise TooLarge(TOO_LARGE)
    return b"".join(chunks)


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


def http_url(text: str, option: str) -> URL:
    try:
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise InvalidInput(f"{option} takes a URL that starts with http:// or https://")
