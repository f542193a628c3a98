"""One WebSocket for all of a gate's callers. Requests that wait together travel in one frame."""

import asyncio
import atexit
import itertools
import os
import threading
import time
import weakref
from collections import deque
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidProxy, InvalidStatus, WebSocketException

from custos.call import MAX_REQUEST_BYTES
from custos.errors import Unauthorized, Unavailable
from custos.gate.link import Answer, Request, encode, error_from
from custos.gate.remote import BUSY, RETRY_SECONDS, SILENCE_SECONDS, RemoteLink
from custos.gate.tickets import Ticket, call_on, wake
from custos.protocol.requests import request_too_large

FRAME_BYTES = 256 * 1024


class _Reply(msgspec.Struct):
    ref: int | None
    status: int
    body: dict[str, Any]


_decode_replies = msgspec.json.Decoder(_Reply).decode_lines


@cache
def _network_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="custos-gate", daemon=True).start()
    return loop


class _Connection:
    """Runs on `loop`. After a reconnect it sends again what is unanswered, by the same ids."""

    def __init__(self, server: RemoteLink, loop: asyncio.AbstractEventLoop) -> None:
        self.server = server
        self.pid = os.getpid()
        self.loop = loop
        self.tickets: dict[int, Ticket] = {}
        self.unsent: deque[Ticket] = deque()
        self.nudged = False
        self.work = asyncio.Event()
        self.trouble = "it is slow to reply"
        self.task = asyncio.run_coroutine_threadsafe(self._serve(), self.loop)

    def submit(self, ticket: Ticket) -> None:
        """Any thread."""
        self.tickets[ticket.ref] = ticket
        self.unsent.append(ticket)
        if self.task.done():
            self._fail([ticket], Unavailable("the gate is closed"))
        elif not self.nudged:
            self.nudged = True
            call_on(self.loop, self.work.set)

    def close(self) -> None:
        """Any thread. Outcomes that are still on their way get their time to arrive."""
        if self.pid == os.getpid() and not self.task.done():
            self.loop.call_soon_threadsafe(self._close_when_delivered)

    def undelivered(self) -> bool:
        now = time.monotonic()
        return any(ticket.keep and ticket.deadline > now for ticket in list(self.tickets.values()))

    def _close_when_delivered(self) -> None:
        if self.undelivered():
            self.loop.call_later(0.002, self._close_when_delivered)
        else:
            self.task.cancel()

    def wait_until_closed(self) -> None:
        if self.pid == os.getpid():
            with suppress(CancelledError):
                self.task.result()

    async def _serve(self) -> None:
        watch = asyncio.create_task(self._watch_deadlines())
        try:
            while True:
                if not self.tickets:
                    await self.work.wait()
                try:
                    await self._converse()
                except InvalidStatus as refusal:
                    self.trouble = f"HTTP {refusal.response.status_code}"
                    if refusal.response.status_code in (401, 403):
                        error = Unauthorized("the agent key is unknown, revoked or expired")
                        self._fail(list(self.tickets.values()), error)
                except InvalidProxy as error:
                    self.trouble = error.msg  # Its whole text would quote the proxy's password.
                except (OSError, EOFError, ValueError, ImportError, WebSocketException) as error:
                    self.trouble = str(error) or type(error).__name__
                self.work.clear()
                self.unsent.clear()
                self.nudged = False
                await asyncio.sleep(RETRY_SECONDS)
        finally:
            watch.cancel()
            self._fail(list(self.tickets.values()), Unavailable("the gate is closed"))

    async def _converse(self) -> None:
        url = self.server.url
        async with connect(
            url._replace(scheme=url.scheme.replace("http", "ws"), path=f"{url.path}/api/v1/stream").geturl(),
            additional_headers={"Authorization": f"Bearer {self.server.key}"},
            compression=None,
            max_size=4 * MAX_REQUEST_BYTES,
            proxy=self.server.proxy.geturl() if self.server.proxy else None,
            ping_interval=SILENCE_SECONDS,
            close_timeout=1,
        ) as socket:
            self.trouble = "it is slow to reply"
            self.unsent.clear()
            self.unsent.extendleft(reversed(list(self.tickets.values())))
            sending = asyncio.create_task(self._send(socket))
            try:
                while True:
                    self._receive(await socket.recv(decode=False))
            finally:
                sending.cancel()
                await asyncio.gather(sending, return_exceptions=True)

    async def _send(self, socket: ClientConnection) -> None:
        while True:
            self.work.clear()
            self.nudged = False
            while self.unsent:
                lines, size = [], 0
                while self.unsent and size < FRAME_BYTES:
                    ticket = self.unsent.popleft()
                    if ticket.ref in self.tickets:
                        lines.append(ticket.line)
                        size += len(ticket.line)
                if lines:
                    await socket.send(b"\n".join(lines))
            await self.work.wait()

    def _receive(self, frame: bytes) -> None:
        answered = []
        for reply in _decode_replies(frame):
            ticket = self.tickets.get(reply.ref or 0)
            if ticket is None:
                continue
            if reply.status in BUSY:
                self.trouble = reply.body["error"]["message"]
                self.loop.call_later(RETRY_SECONDS, self._resend, ticket)
                continue
            del self.tickets[ticket.ref]
            ticket.answer = reply.body if reply.status == 200 else error_from(reply.status, reply.body)
            answered.append(ticket)
        wake(answered)

    def _resend(self, ticket: Ticket) -> None:
        self.unsent.append(ticket)
        self.work.set()

    async def _watch_deadlines(self) -> None:
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            now = time.monotonic()
            late = [t for t in list(self.tickets.values()) if t.deadline < now and t.signal is not None]
            for ticket in late:
                ticket.answer = self.server.unavailable(self.trouble)
                if not ticket.keep:
                    self.tickets.pop(ticket.ref, None)
            wake(late)

    def _fail(self, tickets: list[Ticket], error: Exception) -> None:
        failed = [ticket for ticket in tickets if self.tickets.pop(ticket.ref, None)]
        for ticket in failed:
            ticket.answer = error
        wake(failed)


class StreamLink(RemoteLink):
    """Given a `loop`, it needs no thread of its own. That loop must then run until `close` has returned,
    and make no call that blocks on this link.
    """

    def __init__(
        self, url: str | None, key: str | None, timeout: float, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        super().__init__(url, key, timeout)
        self._refs = itertools.count(1)
        self._open(loop or _network_loop())
        _links.add(self)

    def _open(self, loop: asyncio.AbstractEventLoop) -> None:
        # The connection gets a link of its own, so that a gate that nobody holds is collected and closed.
        self._connection = _Connection(RemoteLink(self.url.geturl(), self.key, self.timeout), loop)
        _connections.add(self._connection)
        weakref.finalize(self, self._connection.close).atexit = False

    def _submit(self, request: Request, signal: Any) -> Ticket:
        ref = next(self._refs)
        line = encode({"ref": ref, "op": request.op, "id": request.id, "body": request.body})
        if len(line) > MAX_REQUEST_BYTES:
            raise request_too_large()
        # These are still worth delivering after their caller has stopped waiting.
        keep = request.op in ("outcome", "taint", "cancel")
        ticket = Ticket(ref, line, time.monotonic() + self.patience(request), keep, signal)
        self._connection.submit(ticket)
        return ticket

    def ask(self, request: Request) -> Answer:
        answered = threading.Lock()
        answered.acquire()
        ticket = self._submit(request, answered)
        answered.acquire()
        return ticket.value()

    async def aask(self, request: Request) -> Answer:
        answered = asyncio.get_running_loop().create_future()
        ticket = self._submit(request, answered)
        await answered
        return ticket.value()

    def posted(self, request: Request) -> bool:
        self._submit(request, None)
        return True

    def close(self) -> None:
        self._connection.close()
        self._connection.wait_until_closed()


_connections: weakref.WeakSet[_Connection] = weakref.WeakSet()
_links: weakref.WeakSet[StreamLink] = weakref.WeakSet()


def _after_fork() -> None:
    """A child has no network thread, and must not speak on its parent's socket."""
    _network_loop.cache_clear()
    for link in _links:
        link._open(_network_loop())


def deliver_outcomes() -> None:
    """Wait until the servers have recorded what this process's gates still owe them, or time is up."""
    for connection in list(_connections):
        while connection.pid == os.getpid() and connection.undelivered():
            time.sleep(0.002)


atexit.register(deliver_outcomes)
# A child of `multiprocessing` runs no `atexit` handler, but does run the one of `threading`.
with suppress(RuntimeError):
    threading._register_atexit(deliver_outcomes)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_after_fork)
