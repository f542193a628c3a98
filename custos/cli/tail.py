"""`custos tail`: print the ledger's records as they are sealed, here or from another machine."""

import argparse
import mmap
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from custos.cli.admin import remark, remote_request
from custos.errors import Conflict, Unavailable

DESCRIPTION = "Print the last records of the ledger as JSON lines, then each new one as it is sealed."
LIMIT = 10_000
WAIT_SECONDS = 25
RETRY_SECONDS = 2


class _Link(msgspec.Struct):
    """A record's place in the chain."""

    seq: int | None = None
    prev_hash: str = ""
    record_hash: str = ""


def cursor(text: str) -> tuple[int, str]:
    seq, colon, record_hash = text.partition(":")
    if colon and not re.fullmatch("sha256:[0-9a-f]{64}", record_hash):
        raise argparse.ArgumentTypeError("expected SEQ, or SEQ:sha256:… with that record's record_hash")
    return int(seq), record_hash


def count(text: str) -> int:
    if (number := int(text)) < 0:
        raise argparse.ArgumentTypeError("expected 0 or more; for the whole ledger, pass --after -1")
    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    start = parser.add_mutually_exclusive_group()
    start.add_argument("-n", "--lines", type=count, default=10, help="how many of the last (default: 10)")
    start.add_argument(
        "--after",
        type=cursor,
        metavar="SEQ[:HASH]",
        help="begin after this record, whose record_hash shows a restore; -1 is the start",
    )
    parser.add_argument("--no-follow", action="store_true", help="stop at the end of the ledger")


def follow(read: Callable[[int, int], bytes], size: Callable[[], int], options: argparse.Namespace) -> int:
    """Prints what `read(after, wait)` gives. Once it has had an answer, it outlasts any outage."""
    after, last_hash = options.after or (size() - options.lines - 1, "")
    after, answered = max(after, -1), False
    if options.after and not last_hash and (written := _last_in_output()).seq == after:
        last_hash = written.record_hash
    while True:
        try:
            lines = read(after, WAIT_SECONDS if answered and not options.no_follow else 0)
        except Unavailable as error:
            if options.no_follow or not answered:
                raise
            remark(f"custos: {error}; trying again after record {after}")
            time.sleep(RETRY_SECONDS)
            continue
        if options.no_follow and not lines:
            return 0
        if lines:
            if last_hash and _link(lines[: lines.find(b"\n")]).prev_hash not in ("", last_hash):
                raise Conflict(
                    f"record {after + 1} does not follow your record {after}: the ledger was restored or "
                    "changed, or is another. Resume after the last record that it shares with your copy."
                )
            last_hash = _last_link(lines).record_hash
        sys.stdout.buffer.write(lines)
        sys.stdout.flush()
        after, answered = after + lines.count(b"\n"), True


def _link(line: bytes) -> _Link:
    """A damaged line is printed like any other, and links to nothing."""
    try:
        return msgspec.json.decode(line, type=_Link)
    except (ValueError, RecursionError):
        return _Link()


def _last_link(lines: bytes | mmap.mmap) -> _Link:
    return _link(lines[lines.rfind(b"\n", 0, -1) + 1 :])


def _last_in_output() -> _Link:
    """Return the last record of the file that standard output appends to, if it is one and can be read."""
    with suppress(OSError, ValueError):
        if os.path.isfile(name := f"/dev/fd/{sys.stdout.fileno()}"):
            with open(name, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as lines:
                return _last_link(lines)
    return _Link()


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="custos tail", description=DESCRIPTION)
    add_arguments(parser)

    def read(after: int, wait: int) -> bytes:
        return remote_request("GET", "ledger", after=after, limit=LIMIT, wait=wait).content

    def size() -> int:
        return int(remote_request("GET", "ledger", limit=0).headers["Custos-Ledger-Size"])

    return follow(read, size, parser.parse_args(argv))
