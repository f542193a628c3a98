"""Lines of bytes over this process's standard streams and its child's."""

import asyncio
import fcntl
import io
import os
import stat
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from custos.mcp.messages import MAX_MESSAGE_BYTES

_PIPE_BYTES = 2**20
#: Up to here a slow reader stops nothing else: not a cancellation, and not our noticing that a side has gone.
_BACKLOG_BYTES = 32 * 2**20


class LineReader(asyncio.Protocol):
    """Gives `take` each line as it arrives, without the line feed. None stands for a line past the limit."""

    _transport: asyncio.ReadTransport

    def __init__(self, take: Callable[[bytes | None], None]) -> None:
        self._take = take
        self._pieces: list[bytes] = []
        self._size = 0
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._resuming: asyncio.Task[None] | None = None

    async def read(self, fd: int) -> None:
        """Read `fd` until it ends. Raises what `take` raises."""
        if not _pollable(fd):
            fd, source, inlet = *os.pipe(), fd
            threading.Thread(target=_copy, args=(inlet, source), daemon=True).start()
        loop = asyncio.get_running_loop()
        transport, _ = await loop.connect_read_pipe(lambda: self, io.FileIO(_widened(fd)))
        try:
            await self._ended
        finally:
            transport.close()
            if self._resuming:
                self._resuming.cancel()

    def pause_until(self, ready: asyncio.Event) -> None:
        """Read no more until `ready` is set. Lines that have been read are still given."""

        async def resume() -> None:
            await ready.wait()
            self._resuming = None
            self._transport.resume_reading()

        if not (ready.is_set() or self._resuming):
            self._transport.pause_reading()
            self._resuming = asyncio.create_task(resume())

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        start = 0
        while (end := data.find(b"\n", start)) >= 0:
            self._end_line(data[start:end])
            start = end + 1
        if start < len(data):
            self._size += len(data) - start
            if self._size <= MAX_MESSAGE_BYTES:
                self._pieces.append(data[start:])

    def connection_lost(self, exc: Exception | None) -> None:
        if self._size:
            self._end_line(b"")
        if not self._ended.done():
            self._ended.set_result(None)

    def _end_line(self, last: bytes) -> None:
        line = b"".join([*self._pieces, last]) if self._size + len(last) <= MAX_MESSAGE_BYTES else None
        self._pieces, self._size = [], 0
        if not self._ended.done():
            try:
                self._take(line)
            except Exception as error:
                self._ended.set_exception(error)


async def lines(fd: int) -> AsyncIterator[bytes | None]:
    """Each line that a `LineReader` finds in `fd`, for a consumer that may have to wait between them."""
    unread: deque[bytes | None] = deque()
    arrived, wanted = asyncio.Event(), asyncio.Event()

    def take(line: bytes | None) -> None:
        unread.append(line)
        arrived.set()
        reader.pause_until(wanted)

    reader = LineReader(take)
    reading = asyncio.create_task(reader.read(fd))
    reading.add_done_callback(lambda _: arrived.set())
    try:
        while not reading.done():
            wanted.set()
            await arrived.wait()
            wanted.clear()
            while unread:
                yield unread.popleft()
            arrived.clear()
        while unread:
            yield unread.popleft()
        reading.result()
    finally:
        reading.cancel()


class LineWriter(asyncio.Protocol):
    """Writes whole lines, in order, and drops them once the reader has gone."""

    _transport: asyncio.WriteTransport

    def __init__(self) -> None:
        self.gone = asyncio.Event()
        self.has_room = asyncio.Event()
        self.has_room.set()
        self._copier: threading.Thread | None = None

    @classmethod
    async def open(cls, fd: int) -> "LineWriter":
        writer = cls()
        if not _pollable(fd):
            outlet, fd, target = *os.pipe(), fd
            writer._copier = threading.Thread(target=_copy, args=(outlet, target), daemon=True)
            writer._copier.start()
        loop = asyncio.get_running_loop()
        writer._transport, _ = await loop.connect_write_pipe(lambda: writer, io.FileIO(_widened(fd), "w"))
        if stat.S_ISSOCK(os.fstat(fd).st_mode):
            # asyncio takes a readable socket for a closed one, but it may be half closed, or our input too.
            loop.remove_reader(fd)
        writer._transport.set_write_buffer_limits(_BACKLOG_BYTES)
        return writer

    def write(self, line: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(line + b"\n")

    async def close(self, seconds: float) -> None:
        """Close, and give what is buffered this long to leave."""
        self._transport.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.gone.wait(), seconds)
        if self._copier:
            self._copier.join(seconds)

    def pause_writing(self) -> None:
        self.has_room.clear()

    def resume_writing(self) -> None:
        self.has_room.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.gone.set()
        self.has_room.set()


def _pollable(fd: int) -> bool:
    """asyncio can't watch a file, and would leave a terminal non-blocking. Those go through a pipe."""
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _copy(source: int, target: int) -> None:
    with suppress(OSError), open(target, "wb") as file:
        while chunk := os.read(source, _PIPE_BYTES):
            file.write(chunk)
            file.flush()


def _widened(fd: int) -> int:
    """A larger pipe, where the system has them, moves a large message in fewer turns."""
    with suppress(OSError, AttributeError):
        fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return fd
