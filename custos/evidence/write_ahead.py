"""A local ledger's write-ahead file: a copy of the lines that were appended since the ledger's last flush.

Its size is fixed, so flushing it changes no metadata and takes about half as long as flushing the ledger.
It begins with a `Start`, or with a NUL if the ledger lacks nothing. The lines end where their chain does.
"""

import fcntl
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, json

from custos.evidence.lines import BadRecord, follow
from custos.home import write_durably

SUFFIX = ".wal"
_SIZE = 2**18

flush_to_disk = getattr(os, "fdatasync", os.fsync)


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
        self._start, self._end, self._kept, self._unflushed = b"", 0, b"", 0

    def restart(self, start: Start) -> None:
        """Begin again, once the ledger has been flushed."""
        os.pwrite(self._descriptor, b"\0", 0)
        self._start = self._kept = json.encode(start) + b"\n"
        self._end = self._unflushed = 0

    def keep(self, lines: bytes) -> None:
        """Keep lines for the next flush, if they fit."""
        if self._start and self._end + len(self._kept) + len(lines) <= _SIZE:
            self._kept += lines
        else:
            self.suspend()

    def write(self) -> bool:
        """Start the kept lines on their way to the disk. False if the ledger must be flushed instead."""
        start, end, lines = self._start, self._end, self._kept
        if not start or (end and os.pread(self._descriptor, len(start), 0) != start):
            return False  # Another process may have restarted the file.
        self._unflushed = os.pwrite(self._descriptor, lines, end)
        if sys.platform == "linux":  # This begins the write, so that the caller can work while it lasts.
            os.posix_fadvise(self._descriptor, end, len(lines), os.POSIX_FADV_DONTNEED)
        return self._unflushed == len(lines)

    def flush(self) -> None:
        flush_to_disk(self._descriptor)
        self._end, self._kept, self._unflushed = self._end + self._unflushed, b"", 0

    def take_back(self) -> None:
        """Blank what was written and not flushed, or the next opening would record what was refused."""
        os.pwrite(self._descriptor, bytes(self._unflushed), self._end)


def created(ledger: Path) -> Path:
    """Return a ledger's write-ahead file, which is made if there is none."""
    if not (path := ledger.with_suffix(SUFFIX)).exists():
        write_durably(path, bytes(_SIZE))
    return path


def lost_lines(ledger: Path) -> dict[int, bytes]:
    """Return the lines that a crash has left cut off or blank in the ledger, by their offsets."""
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
                    break  # An edit, or another gate's line in place of one that was never flushed.
                lost[offset] = line
            offset += len(line)
    return lost


def crash_notes(ledger: Path) -> list[str]:
    """Tell a reader of the lost lines, if any. A line that is being committed must not seem lost."""
    if lost := lost_lines(ledger):
        with suppress(OSError), open(ledger.with_suffix(".key"), "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            lost = lost_lines(ledger)
    if not lost:
        return []
    return [
        f"A crash has left {len(lost)} of the last records only in {ledger.stem}{SUFFIX}. "
        "The next gate that opens the ledger puts them back."
    ]


def restore(ledger: Path) -> None:
    """Put the lost lines back. The caller holds the lock."""
    if lost := lost_lines(ledger):
        with open(ledger, "r+b") as file:
            for offset, line in lost.items():
                file.seek(offset)
                file.write(line)
