"""Reads `prev_root`, which shows how much of a damaged ledger is intact without checking each signature."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from custos.evidence import merkle
from custos.evidence.lines import BadRecord, check_signature, digest_of, parse
from custos.evidence.sealing import ROOT_EVERY
from custos.evidence.signing import b64


def split_at_roots(lines: list[bytes], start: int, stops: Collection[int] = ()) -> Iterator[list[bytes]]:
    """Yields the lines from record `start` in parts. One begins at each stated root, and at `stops`."""
    while lines:
        room = min([ROOT_EVERY - start % ROOT_EVERY, *(stop - start for stop in stops if stop > start)])
        yield lines[:room]
        lines, start = lines[room:], start + room


def vouches_for_earlier(line: bytes, seq: int, frontier: bytes, public: bytes) -> bool:
    """Says whether `public` signed, on this line, the root of the `seq` lines that `frontier` stands for."""
    with suppress(BadRecord):
        if not seq % ROOT_EVERY and (record := parse(line)).get("prev_root") == b64(merkle.root_of(frontier)):
            check_signature(record, digest_of(record), public)
            return True
    return False
