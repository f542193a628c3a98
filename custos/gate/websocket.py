"""One WebSocket for all of a gate's callers. Requests that wait together travel in one frame."""

import asyncio
import atexit
import itertools
import logging
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidProxy, InvalidStatus, WebSocketException

from custos.allocator import serve_reads_from_the_heap
from custos.call import MAX_REQUEST_BYTES
from custos.errors import Unauthorized, Unavailable
from custos.forks import is_forked
from custos.gate.in_flight import InFlight, call_on, wake
from custos.gate.remote import BUSY, RETRY_SECONDS, SILENCE_SECONDS, RemoteTransport
from custos.gate.transport import Answer, Request, decode, encode
from custos.protocol.requests import request_too_large

FRAME_BYTES = 256 * 1024
#: Callers that were answered together send together, unless one of them takes longer than this to resume.
GATHER_SECONDS = 0.002
#: At DEBUG, `websockets` logs the key and every frame. No logging configuration reaches this logger.
_SILENT = logging.Logger("custos.websocket", logging.CRITICAL + 1)


class _Reply(msgspec.Struct):
    ref: int | None
    status: int
    body: msgspec.Raw


_decode_replies = msgspec.json.Decoder(_Reply).decode_lines


@cache
def _network_loop() -> asyncio.AbstractEventLoop:
    serve_reads_from_the_heap()
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="custos-gate", daemon=True).start()
    return loop


class _Connection:
    """Runs on `loop`. After a reconnect it sends again what is unanswered, by the same ids."""

    def __init__(self, server: RemoteTransport, loop: asyncio.AbstractEventLoop) -> None:
        self.server = server
        self.pid = os.getpid()
        self.loop = loop
        self.requests: dict[int, InFlight] = {}
        self.unsent: deque[InFlight] = deque()
        #: Outcomes that the server was too busy for, and the later calls that must not overtake them.
        self.refused: set[int] = set()
        self.behind: list[InFlight] = []
        #: Of the last requests that were answered together, those whose callers have yet to resume.
        self.waking: set[InFlight] = set()
        self.signalled = False
        self.work = asyncio.Event()
        self.trouble = "it is slow to reply"
        self.task = asyncio.run_coroutine_threadsafe(self._serve(), self.loop)

    def submit(self, sent: InFlight) -> None:
        """Any thread."""
        self.requests[sent.ref] = sent
        self.unsent.append(sent)
        if self.task.done():
            self._fail([sent], Unavailable("the gate is closed"))
        elif not self.waking:
            self._signal()

    def resumed(self, answered: Iterable[InFlight]) -> None:
        """Any thread. These callers have their answers, or are waited for no longer."""
        self.waking.difference_update(answered)
        if not self.waking and self.unsent:
            self._signal()

    def _signal(self) -> None:
        if not self.signalled:
            self.signalled = True
            call_on(self.loop, self.work.set)

    def close(self) -> None:
        """Any thread. Outcomes that are still on their way get their time to arrive."""
        if self.pid == os.getpid() and not self.task.done():
            self.loop.call_soon_threadsafe(self._close_when_delivered)

    def undelivered(self) -> bool:
        now = time.monotonic()
        return any(sent.keep and sent.deadline > now for sent in list(self.requests.values()))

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
                if not self.requests:
                    await self.work.wait()
                try:
                    await self._connect_and_read()
                except InvalidStatus as refusal:
                    self.trouble = f"HTTP {refusal.response.status_code}"
                    if refusal.response.status_code in (401, 403):
                        error = Unauthorized("the agent key is unknown, revoked or expired")
                        self._fail(list(self.requests.values()), error)
                except InvalidProxy as error:
                    self.trouble = error.msg  # Its whole text would quote the proxy's password.
                except (OSError, EOFError, ValueError, ImportError, WebSocketException) as error:
                    self.trouble = str(error) or type(error).__name__
                self.work.clear()
                self.unsent.clear()
                self.signalled = False
                await asyncio.sleep(RETRY_SECONDS)
        finally:
            watch.cancel()
            self._fail(list(self.requests.values()), Unavailable("the gate is closed"))

    async def _connect_and_read(self) -> None:
        url = self.server.url
        async with connect(
            url._replace(scheme=url.scheme.replace("http", "ws"), path=f"{url.path}/api/v1/stream").geturl(),
            additional_headers={"Authorization": f"Bearer {self.server.key}"},
            compression=None,
            max_size=4 * MAX_REQUEST_BYTES,
            proxy=self.server.proxy.geturl() if self.server.proxy else None,
            ping_interval=SILENCE_SECONDS,
            close_timeout=1,
            logger=_SILENT,
        ) as socket:
            self.trouble = "it is slow to reply"
            self.unsent.clear()
            self.refused, self.behind = set(), []
            self.unsent.extendleft(reversed(list(self.requests.values())))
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
            self.signalled = False
            while self.unsent:
                lines, size = [], 0
                while self.unsent and size < FRAME_BYTES:
                    sent = self.unsent.popleft()
                    if self.refused and sent.op in ("call", "claim") and min(self.refused) < sent.ref:
                        self.behind.append(sent)
                    elif sent.ref in self.requests:
                        lines.append(sent.line)
                        size += len(sent.line)
                if lines:
                    await socket.send(b"\n".join(lines))
            await self.work.wait()

    def _receive(self, frame: bytes) -> None:
        answered = []
        for reply in _decode_replies(frame):
            sent = self.requests.get(reply.ref or 0)
            if sent is None:
                continue
            try:
                answer = decode(sent.op, reply.status, reply.body)
            except msgspec.DecodeError:
                answer = self.server.unavailable("the answer is not from the agent API")
            if reply.status in BUSY:
                self.trouble = str(answer)
                if sent.op == "outcome":
                    self.refused.add(sent.ref)
                self.loop.call_later(RETRY_SECONDS, self._resend, sent)
                continue
            del self.requests[sent.ref]
            sent.answer = answer
            answered.append(sent)
        if self.refused and not self.refused <= self.requests.keys():
            self.refused = {ref for ref in self.refused if ref in self.requests}
            self._resend(*self.behind)
            self.behind.clear()
        if len(awaited := [sent for sent in answered if sent.signal]) > 1:
            self.waking = set(awaited)
            self.loop.call_later(GATHER_SECONDS, self.resumed, awaited)
            wake(answered, self.resumed)
        else:
            wake(answered)

    def _resend(self, *again: InFlight) -> None:
        self.unsent.extend(again)
        self.work.set()

    async def _watch_deadlines(self) -> None:
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            now = time.monotonic()
            late = [t for t in list(self.requests.values()) if t.deadline < now and t.signal is not None]
            for sent in late:
                sent.answer = self.server.unavailable(self.trouble)
                if not sent.keep:
                    self.requests.pop(sent.ref, None)
            wake(late)

    def _fail(self, requests: list[InFlight], error: Exception) -> None:
        failed = [sent for sent in requests if self.requests.pop(sent.ref, None)]
        for sent in failed:
            sent.answer = error
        wake(failed)


class WebSocketTransport(RemoteTransport):
    """Given a `loop`, it needs no thread of its own. That loop must then run until `close` has returned,
    and make no call that blocks on this transport.
    """

    def __init__(
        self, url: str | None, key: str | None, timeout: float, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        super().__init__(url, key, timeout)
        self._refs = itertools.count(1)
        self._open(loop or _network_loop())
        _transports.add(self)

    def _open(self, loop: asyncio.AbstractEventLoop) -> None:
        # The connection gets its own copy, so that a gate that nobody holds is collected and closed.
        self._connection = _Connection(RemoteTransport(self.url.geturl(), self.key, self.timeout), loop)
        _connections.add(self._connection)
        weakref.finalize(self, self._connection.close).atexit = False

    def _submit(self, request: Request, signal: Any) -> InFlight:
        ref = next(self._refs)
        line = encode({"ref": ref, "op": request.op, "id": request.id, "body": request.body})
        if len(line) > MAX_REQUEST_BYTES:
            raise request_too_large()
        # These are still worth delivering after their caller has stopped waiting.
        keep = request.op in ("outcome", "taint", "cancel")
        sent = InFlight(ref, request.op, line, time.monotonic() + self.patience(request), keep, signal)
        self._connection.submit(sent)
        return sent

    def ask(self, request: Request) -> Answer:
        answered = threading.Lock()
        answered.acquire()
        sent = self._submit(request, answered)
        answered.acquire()
        self._connection.resumed([sent])
        return sent.value()

    async def aask(self, request: Request) -> Answer:
        answered = asyncio.get_running_loop().create_future()
        sent = self._submit(request, answered)
        await answered
        return sent.value()

    def posted(self, request: Request) -> bool:
        if is_forked():
            return False
        self._submit(request, None)
        return True

    def close(self) -> None:
        self._connection.close()
        self._connection.wait_until_closed()


_connections: weakref.WeakSet[_Connection] = weakref.WeakSet()
_transports: weakref.WeakSet[WebSocketTransport] = weakref.WeakSet()


def _after_fork() -> None:
    """A child has no network thread, and must not speak on its parent's socket."""
    _network_loop.cache_clear()
    for transport in _transports:
        transport._open(_network_loop())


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
