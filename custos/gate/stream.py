"""One WebSocket for all of a gate's callers. Requests that wait together travel in one frame."""

import asyncio
import atexit
import itertools
import os
import threading
import time
import weakref
from collections import defaultdict, deque
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidProxy, InvalidStatus, WebSocketException

from custos.call import MAX_REQUEST_BYTES
from custos.errors import Unauthorized, Unavailable
from custos.gate.link import Answer, Request, encode, error_from, warn_of_lost_outcome
from custos.gate.remote import BUSY, RETRY_SECONDS, SILENCE_SECONDS, RemoteLink
from custos.wire import request_too_large

FRAME_BYTES = 256 * 1024
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class _Reply(msgspec.Struct):
    ref: int | None
    status: int
    body: dict[str, Any]


_decode_replies = msgspec.json.Decoder(_Reply).decode_lines


class _Ticket:
    """A request in flight. Its `signal` is a held lock for a thread, or a future for a task."""

    __slots__ = ("answer", "deadline", "keep", "line", "ref", "signal")
    answer: Answer | Exception

    def __init__(self, ref: int, line: bytes, deadline: float, keep: bool, signal: Any) -> None:
        self.ref, self.line, self.deadline, self.keep, self.signal = ref, line, deadline, keep, signal

    def value(self) -> Answer:
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


def _signal(tickets: list[_Ticket]) -> None:
    """Wake the callers, with one hop for all that share an event loop."""
    futures = defaultdict(list)
    for ticket in tickets:
        signal, ticket.signal = ticket.signal, None
        if isinstance(signal, asyncio.Future):
            futures[signal.get_loop()].append(signal)
        elif signal is not None:
            signal.release()
        elif isinstance(ticket.answer, Exception):
            warn_of_lost_outcome(ticket.answer)
    for loop, waiting in futures.items():
        if not loop.is_closed():
            loop.call_soon_threadsafe(_resolve, waiting)


def _resolve(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


@cache
def _network_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="custos-gate", daemon=True).start()
    return loop


class _Connection:
    """Runs on the network thread. After a reconnect it sends again what is unanswered, by the same ids."""

    def __init__(self, server: RemoteLink) -> None:
        self.server = server
        self.pid = os.getpid()
        self.loop = _network_loop()
        self.tickets: dict[int, _Ticket] = {}
        self.unsent: deque[_Ticket] = deque()
        self.nudged = False
        self.work = asyncio.Event()
        self.trouble = "it is slow to reply"
        self.task = asyncio.run_coroutine_threadsafe(self._serve(), self.loop)

    def submit(self, ticket: _Ticket) -> None:
        """Any thread."""
        self.tickets[ticket.ref] = ticket
        self.unsent.append(ticket)
        if self.task.done():
            self._fail([ticket], Unavailable("the gate is closed"))
        elif not self.nudged:
            self.nudged = True
            self.loop.call_soon_threadsafe(self.work.set)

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
        _signal(answered)

    def _resend(self, ticket: _Ticket) -> None:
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
            _signal(late)

    def _fail(self, tickets: list[_Ticket], error: Exception) -> None:
        failed = [ticket for ticket in tickets if self.tickets.pop(ticket.ref, None)]
        for ticket in failed:
            ticket.answer = error
        _signal(failed)


class StreamLink(RemoteLink):
    def __init__(self, url: str | None, key: str | None, timeout: float) -> None:
        super().__init__(url, key, timeout)
        self._refs = itertools.count(1)
        self._open()
        _links.add(self)

    def _open(self) -> None:
        # The connection gets a link of its own, so that a gate that nobody holds is collected and closed.
        self._connection = _Connection(RemoteLink(self.url.geturl(), self.key, self.timeout))
        _connections.add(self._connection)
        weakref.finalize(self, self._connection.close).atexit = False

    def _submit(self, request: Request, signal: Any) -> _Ticket:
        ref = next(self._refs)
        line = encode({"ref": ref, "op": request.op, "id": request.id, "body": request.body})
        if len(line) > MAX_REQUEST_BYTES:
            raise request_too_large()
        # These are still worth delivering after their caller has stopped waiting.
        keep = request.op in ("outcome", "taint", "cancel")
        ticket = _Ticket(ref, line, time.monotonic() + self.patience(request), keep, signal)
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
        link._open()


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
