"""Daphne, set up for Custos: bounded buffers and an orderly stop."""

import asyncio
import contextlib
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from daphne.server import Server  # isort: skip  (it must install Twisted's reactor first)

from daphne.http_protocol import HTTPFactory
from django.conf import settings
from twisted.internet import defer, reactor
from twisted.internet.error import ReactorNotRunning

from custos.errors import InvalidInput
from custos_site.processes import patches, stopping
from custos_site.processes.requests import Request
from custos_site.processes.sockets import PacedSocket
from custos_site.processes.tuning import relax_garbage_collector
from decisions.batch_queue import batch_queue

#: A peer that lets this much pile up is not reading, and is dropped.
MAX_UNSENT_BYTES = 64 * 2**20
STALLED_DOWNLOAD_SECONDS = 300
DRAIN_SECONDS = 3


class _Factory(HTTPFactory):
    def buildProtocol(self, addr: Any) -> Any:
        channel = super().buildProtocol(addr)
        channel.requestFactory = Request
        return channel


class WebServer(Server):
    def __init__(self, application: Any, listener: socket.socket, ready: Callable[[], None]) -> None:
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        super().__init__(
            application,
            endpoints=["given"],
            request_buffer_size=2**20,
            websocket_timeout=-1,
            websocket_handshake_timeout=20,
            websocket_max_message_size=limit,
            websocket_max_frame_size=limit,
            server_name="custos",
            ready_callable=self._listen,
        )
        self.endpoints: list[str] = []
        self._listener, self._ready = listener, ready

    def _listen(self) -> None:
        self.http_factory = _Factory(self)
        self.ws_factory.protocol = PacedSocket
        self._port = reactor.adoptStreamPort(  # type: ignore[attr-defined]
            self._listener.fileno(), self._listener.family, self.http_factory
        )
        self._port.transport = patches.Transport
        self._listener.close()
        reactor.callWhenRunning(self._begin)  # type: ignore[attr-defined]

    def _begin(self) -> None:
        stopping.on_signal(partial(asyncio.get_event_loop().call_soon_threadsafe, _stop_reactor))
        self._ready()

    def protocol_connected(self, protocol: Any) -> None:
        if getattr(protocol, "is_for_daphne", True):
            super().protocol_connected(protocol)

    def protocol_disconnected(self, protocol: Any) -> None:
        if getattr(protocol, "is_for_daphne", True):
            super().protocol_disconnected(protocol)

    async def handle_reply(self, protocol: Any, message: dict[str, Any]) -> None:
        if message["type"] == "websocket.send" and protocol.transport.unsent > MAX_UNSENT_BYTES:
            protocol.transport.abortConnection()
        else:
            await super().handle_reply(protocol, message)
        if message.get("more_body"):
            await _let_client_catch_up(protocol)

    def kill_all_applications(self) -> Any:
        return defer.Deferred.fromFuture(asyncio.ensure_future(self._drain()))

    async def _drain(self) -> None:
        """Take no new connections, and answer what is in hand. Held calls stay in the database."""
        self._port.stopListening()
        deadline = time.monotonic() + DRAIN_SECONDS
        while batch_queue().backlog and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        # A page that began after this would wait for the stopped loop, and its thread would never end.
        self.application = _leave_unanswered
        running = asyncio.all_tasks() - {asyncio.current_task()}
        for task in running:
            task.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(asyncio.gather(*running, return_exceptions=True)), 1)


def _stop_reactor() -> None:
    with contextlib.suppress(ReactorNotRunning):  # A second signal.
        reactor.stop()  # type: ignore[attr-defined,misc]


async def _leave_unanswered(**_: Any) -> None:
    """Leave a request unanswered. Its connection is about to close, and clients then try again."""


async def _let_client_catch_up(request: Any) -> None:
    """Daphne takes whatever it is given, so a long download to a slow client would pile up in memory."""
    deadline = time.monotonic() + STALLED_DOWNLOAD_SECONDS
    while request.channel and request.channel.transport.unsent > 2**20:
        if time.monotonic() > deadline:
            return request.channel.transport.abortConnection()
        await asyncio.sleep(0.02)
    return None


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise InvalidInput(
            f"can't listen on {host}:{port} ({error}); choose another --host or --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setblocking(False)
    return listener


def run(listener: socket.socket, ready: Callable[[], None]) -> None:
    """Serve until SIGINT or SIGTERM."""
    from custos_site.asgi import application

    # The writer thread wants the interpreter back after every statement; the default wait is 5 ms.
    sys.setswitchinterval(0.001)
    relax_garbage_collector()
    patches.use_monotonic_clock()
    patches.skip_debug_colours()
    WebServer(application, listener, ready).run()
