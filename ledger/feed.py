"""Gives the sealed lines after a cursor, byte for byte, to programs that follow the ledger."""

import time
from collections.abc import Iterator

from custos.errors import Conflict
from custos.evidence.archives import read_archives
from ledger import archives, store

LOOK_EVERY_SECONDS = 0.2


def lines_after(after: int, *, limit: int, wait: float) -> Iterator[bytes]:
    """Returns a stream of up to `limit` lines, which waits up to `wait` seconds for the first.

    No record is ever passed over: the stream ends before a deleted one, and the next request is refused.
    """
    start, size = after + 1, store.size()
    if start > size:
        raise Conflict(
            f"the ledger ends at record {size - 1}, before your cursor: it is another, or was restored",
            code="cursor_ahead",
        )
    if not limit:
        return iter(())
    if file := next(archives.files(start, size), None):
        batches = read_archives([file], start, start + limit)
        return (b"".join(line + b"\n" for line in lines) for lines in batches)
    if start < size and not store.between(start, start + 1):
        raise Conflict(f"record {start} is not in the database: run custos verify", code="record_missing")
    return _stream(start, limit, time.monotonic() + wait)


def _stream(start: int, limit: int, deadline: float) -> Iterator[bytes]:
    while (size := store.size()) <= start and time.monotonic() < deadline:
        time.sleep(LOOK_EVERY_SECONDS)
        yield b""  # A request that was abandoned ends here.
    stop = min(size, start + limit)
    for first in range(start, stop, store.PAGE):
        seqs = range(first, min(first + store.PAGE, stop))
        lines = [line for _, line in store.lines_at(seqs)]
        whole = lines.index(b"") if b"" in lines else len(lines)
        yield b"".join(line + b"\n" for line in lines[:whole])
        if whole < len(lines):
            return
