"""Lines of bytes over this process's standard streams and its child's."""

import asyncio
import fcntl
import io
import os
import stat
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

from custos.mcp.messages import MAX_MESSAGE_BYTES

_PIPE_BYTES = 2**20
#: Up to here a slow reader stops nothing else: not a cancellation, and not our noticing that a side has gone.
_BACKLOG_BYTES = 32 * 2**20


async def lines(fd: int) -> AsyncIterator[bytes | None]:
    """Each line of `fd` until it ends, without the line feed. None stands for a line past the limit."""
    if not _pollable(fd):
        fd, source, inlet = *os.pipe(), fd
        threading.Thread(target=_copy, args=(inlet, source), daemon=True).start()
    reader = asyncio.StreamReader(_PIPE_BYTES)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), io.FileIO(_widened(fd))
    )
    pieces: list[bytes] = []
    size = 0
    try:
        with suppress(ConnectionError):
            while chunk := await reader.read(_PIPE_BYTES):
                start = 0
                while (end := chunk.find(b"\n", start)) >= 0:
                    pieces.append(chunk[start:end])
                    line = b"".join(pieces) if size + end - start <= MAX_MESSAGE_BYTES else None
                    pieces, size, start = [], 0, end + 1
                    yield line
                size += len(chunk) - start
                if size <= MAX_MESSAGE_BYTES:
                    pieces.append(chunk[start:])
        if size:
            yield b"".join(pieces) if size <= MAX_MESSAGE_BYTES else None
    finally:
        transport.close()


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
