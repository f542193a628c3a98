"""A local ledger's write-ahead file: a copy of the lines that were appended since the ledger's last flush.

Its size is fixed, so flushing it changes no metadata and takes about half as long as flushing the ledger.
It begins with a `Start`, or with a NUL if the ledger lacks nothing. The lines end where their chain does.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, json

from custos.evidence.lines import BadRecord, follow
from custos.home import write_durably

SUFFIX = ".wal"
_SIZE = 2**18

flush_to_disk = getattr(os, "fdatasync", os.fsync)
#: Work to do while the disk is busy.
Meanwhile = Callable[[], None] | None


class Start(Struct, frozen=True, array_like=True):
    """The ledger as it was flushed: its records and last hash, its length and its last bytes."""

    size: int
    last_hash: str
    offset: Annotated[int, Meta(ge=0, le=2**40)]
    ending: bytes


class WriteAhead:
    """For whoever holds the ledger's lock."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.suspend()

    def suspend(self) -> None:
        """Take no lines until the next restart, since the ledger may have some that are missing here."""
        self._start, self._end, self._kept = b"", 0, b""

    def restart(self, start: Start) -> None:
        """Begin again, once the ledger has been flushed."""
        os.pwrite(self._descriptor, b"\0", 0)
        self._start = self._kept = json.encode(start) + b"\n"
        self._end = 0

    def keep(self, lines: bytes) -> None:
        """Keep lines for the next flush, if they fit."""
        if self._start and self._end + len(self._kept) + len(lines) <= _SIZE:
            self._kept += lines
        else:
            self.suspend()

    def flushed(self, meanwhile: Meanwhile = None) -> bool:
        """Put the lines on disk. False if that can't be done here, so that the ledger must be flushed."""
        start, end, lines = self._start, self._end, self._kept
        if not start or (end and os.pread(self._descriptor, len(start), 0) != start):
            return False  # Another process may have restarted the file.
        try:
            if os.pwrite(self._descriptor, lines, end) < len(lines):
                return False
            if meanwhile and sys.platform == "linux":
                os.posix_fadvise(
                    self._descriptor, end, len(lines), os.POSIX_FADV_DONTNEED
                )  # Starts the write.
                meanwhile()
            flush_to_disk(self._descriptor)
        except OSError:
            with suppress(OSError):  # Or the next opening would record what was refused.
                os.pwrite(self._descriptor, bytes(len(lines)), end)
            raise
        self._end, self._kept = end + len(lines), b""
        return True


def created(ledger: Path) -> Path:
    """Return a ledger's write-ahead file, which is made if there is none."""
    if not (path := ledger.with_suffix(SUFFIX)).exists():
        write_durably(path, bytes(_SIZE))
    return path


def lost_lines(ledger: Path) -> dict[int, bytes]:
    """Return the lines that a power cut has left cut off or blank in the ledger, by their offsets."""
    lost: dict[int, bytes] = {}
    try:
        with open(ledger.with_suffix(SUFFIX), "rb") as file:
            start = json.decode(file.readline(1024), type=Start)
            lines = file.read(_SIZE).split(b"\n")[:-1]
    except (FileNotFoundError, PermissionError, ValueError):
        return lost
    last_hash, offset = start.last_hash, start.offset
    with open(ledger, "rb") as file, suppress(BadRecord):
        file.seek(max(0, offset - len(start.ending)))
        if file.read(len(start.ending)) != start.ending:
            return lost  # It was another file's.
        for seq, line in enumerate(lines, start.size):
            last_hash = follow(line, seq, last_hash)[0]["record_hash"]
            if (found := file.read(len(line := line + b"\n"))) != line:
                if any(has not in (0, wanted) for has, wanted in zip(found, line, strict=False)):
                    return {}  # No power cut does that, so it is left for the ledger's checks to judge.
                lost[offset] = line
            offset += len(line)
    return lost


def restore(ledger: Path) -> None:
    """Put the lost lines back. The caller holds the lock."""
    if lost := lost_lines(ledger):
        with open(ledger, "r+b") as file:
            for offset, line in lost.items():
                file.seek(offset)
                file.write(line)
