"""Tells a damaged ledger's intact pages from the others, so that only those need their signatures checked."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from custos.evidence import merkle
from custos.evidence.archive_record import Archived
from custos.evidence.checkpoints import parse_checkpoint
from custos.evidence.exports import Export
from custos.evidence.keyring import Keyring
from custos.evidence.lines import BadRecord, TornLine
from custos.evidence.merkle import PAGE
from custos.evidence.sealing import ROTATE
from custos.evidence.signing import BadEvidence

_ROTATES = f'"action":"{ROTATE}"'.encode()


def vouched_page_hashes(export: Export, key: bytes) -> list[bytes]:
    """Returns the export's page hashes, if they add up to a checkpoint that `key` or a successor signed."""
    joined = export.page_hashes()
    hashes = [joined[at : at + 32] for at in range(0, len(joined), 32)]
    with suppress(BadEvidence):
        checkpoint = parse_checkpoint(export.checkpoint or "")
        if (
            len(joined) == 32 * -(-checkpoint.size // PAGE)
            and merkle.root_of_hashes(hashes) == checkpoint.root
            and any(map(checkpoint.is_signed_by, _keys_from(key, export)))
        ):
            return hashes
    return []


def _keys_from(key: bytes, export: Export) -> Iterator[bytes]:
    """Yields the key, then each that the ledger hands over to from it."""
    yield key
    keys = Keyring(key)
    earlier = Archived.read(export.archived).rotations if export.archived else []
    with suppress(TornLine):
        for lines in chain([[line.encode() for line in earlier]], export.batches()):
            for line in (line for line in lines if _ROTATES in line):
                with suppress(BadRecord):
                    keys.rotate(line)
                    yield keys.current


def in_pages(batches: Iterable[list[bytes]], start: int) -> Iterator[list[bytes]]:
    """Yields the same lines a page at a time. Those read before an error come before it."""
    held: list[bytes] = []
    room = PAGE - start % PAGE
    try:
        for lines in batches:
            held += lines
            while len(held) >= room:
                yield held[:room]
                held, room = held[room:], PAGE
    except (TornLine, BadRecord):
        yield held
        raise
    yield held


def is_intact(hashes: Sequence[bytes], start: int, lines: list[bytes]) -> bool:
    """Says whether these lines are the whole page that begins with record `start`, byte for byte."""
    page = start // PAGE
    return page < len(hashes) and hashes[page] == merkle.root_of_hashes(merkle.leaf_hashes(lines))
