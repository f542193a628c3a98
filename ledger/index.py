"""Finds records by field without slowing the sealer.

A B-tree for each filter would cost more than the signature, and random ids would scatter its writes.
Instead each full segment of records gets one row per field, holding a four-byte hash per record. Writes
only append; a search reads four bytes per record and filter, and checks the few records that match.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from zlib import crc32

import msgspec

from custos_base.db import insert, marks, query, write
from ledger import store
from ledger.store import SEGMENT

_COLUMN = struct.Struct(f"<{SEGMENT}I")
_WIDTH = 4
_ONES = int.from_bytes(b"\0\0\0\1" * SEGMENT)
_TOP_BITS, _ABOVE = _ONES << 31, 1 << 8 * _COLUMN.size

#: Each filter and where a record holds it, the most selective first.
FIELDS = {
    "call_id": "call_id",
    "trace_id": "trace_id",
    "session": "session",
    "reviewer": "reviewer",
    "rule": "policy.rule",
    "tool": "tool",
    "agent": "actor.id",
    "policy": "policy.id",
    "decision": "decision",
    "type": "type",
    "heartbeat": "heartbeat",
}
#: The fields whose value a line may not spell out.
IMPLIED = ("type", "heartbeat")
_READERS = {field: attrgetter(path) for field, path in FIELDS.items()}


class _Named(msgspec.Struct, frozen=True, gc=False):
    id: str | None = None
    rule: str | None = None


class _Attested(msgspec.Struct, frozen=True, gc=False):
    reason: str = ""


class Facts(msgspec.Struct, gc=False):
    """What filters look at in a record."""

    ts: str = ""
    type: str = "decision"
    actor: _Named = _Named()
    policy: _Named = _Named()
    attestation: _Attested = _Attested()
    call_id: str | None = None
    trace_id: str | None = None
    session: str | None = None
    reviewer: str | None = None
    tool: str | None = None
    decision: str | None = None

    @property
    def heartbeat(self) -> str:
        """On a quiet ledger nearly every record is one, so leaving them out needs the index too."""
        return "yes" if self.attestation.reason == "heartbeat" else "no"

    def match(self, wanted: Mapping[str, str]) -> bool:
        return not wanted or all(_READERS[field](self) == value for field, value in wanted.items())


_decode = msgspec.json.Decoder(Facts).decode


def facts(line: bytes) -> Facts:
    """Never raises: a damaged line is a record of the type `unreadable`."""
    try:
        return _decode(line)
    except (ValueError, RecursionError):
        return Facts(type="unreadable")


def _hashes(values: Iterable[str | None]) -> Iterator[int]:
    return map(crc32, map(msgspec.json.encode, values))


def indexed_size() -> int:
    """How many records the index covers. The rest are few, and are searched directly."""
    [(last,)] = query("SELECT MAX(number) FROM ledger_segment")
    return 0 if last is None else (last + 1) * SEGMENT


def catch_up(size: int) -> None:
    """Index the full segments below `size`. Racing workers write the same rows, so either may win."""
    for number in range(indexed_size() // SEGMENT, size // SEGMENT):
        start = number * SEGMENT
        records = [Facts()] * SEGMENT
        for seq, line in store.between(start, start + SEGMENT):
            records[seq - start] = facts(line)
        span, columns = _rows(number, records)
        with write():
            insert("ledger_segment", ("number", "earliest", "latest"), [span], "ON CONFLICT DO NOTHING")
            insert("ledger_column", ("field", "segment", "hashes"), columns, "ON CONFLICT DO NOTHING")


def _rows(number: int, records: list[Facts]) -> tuple[tuple[int, str, str], list[tuple[str, int, bytes]]]:
    columns = [
        (field, number, _COLUMN.pack(*_hashes(values)))
        for field, read in _READERS.items()
        if (values := list(map(read, records))).count(None) < SEGMENT
    ]
    times = [record.ts for record in records]
    earliest, latest = (time[:24].replace("\0", "") for time in (min(times), max(times)))
    return (number, earliest, latest), columns


def agrees(number: int, lines: list[bytes]) -> bool:
    """Whether a segment is indexed as its lines say. If not, filters could be hiding records."""
    span, columns = _rows(number, list(map(facts, lines)))
    spans = query("SELECT number, earliest, latest FROM ledger_segment WHERE number = %s", [number])
    stored = query(
        "SELECT field, segment, hashes FROM ledger_column"
        f" WHERE field IN ({marks(len(FIELDS))}) AND segment = %s",
        [*FIELDS, number],
    )
    return spans == [span] and sorted(stored) == sorted(columns)


def candidates(
    wanted: Mapping[str, str], since: str, until: str, start: int, stop: int, *, newest_first: bool
) -> Iterator[list[int]]:
    """For each segment that may hold a match from `start` up to `stop`, the records worth reading."""
    low, high = start // SEGMENT, (stop - 1) // SEGMENT
    order = "DESC" if newest_first else "ASC"
    window = 4  # A common value fills a page from the first few segments; for a rare one the steps grow.
    while low <= high:
        numbers = [
            number
            for (number,) in query(
                "SELECT number FROM ledger_segment WHERE number BETWEEN %s AND %s"
                f" AND latest >= %s AND earliest < %s ORDER BY number {order} LIMIT %s",
                [low, high, since, until, window],
            )
        ]
        if not numbers:
            return
        for number, offsets in _matches(wanted, numbers):
            seqs = [seq for offset in offsets if start <= (seq := number * SEGMENT + offset) < stop]
            yield seqs[::-1] if newest_first else seqs
        low, high = (low, numbers[-1] - 1) if newest_first else (numbers[-1] + 1, high)
        window = min(window * 4, 256)


def _matches(wanted: Mapping[str, str], numbers: list[int]) -> Iterator[tuple[int, Iterator[int]]]:
    """The segments in which every wanted hash occurs, each with the offsets that have them all."""
    differences = dict.fromkeys(numbers, 0)
    for field in FIELDS:
        if field not in wanted or not differences:
            continue
        needle = next(_hashes([wanted[field]])).to_bytes(_WIDTH, "little")
        everywhere = int.from_bytes(needle * SEGMENT)
        rows = store.read_bytes(
            "SELECT segment, hashes FROM ledger_column"
            f" WHERE field = %s AND segment IN ({marks(len(differences))}) AND {store.contains('hashes')}",
            [field, *differences, needle],
        )
        # A whole column is compared at once, as one integer: it stays zero where all hashes agree.
        differences = {
            number: difference
            for number, hashes in rows
            if _has_zero(difference := differences[number] | (int.from_bytes(hashes) ^ everywhere))
        }
    for number in numbers:
        if number in differences:
            yield number, _zeros(differences[number].to_bytes(_COLUMN.size))


def _has_zero(column: int) -> bool:
    """Take one from every hash at once: only a zero can begin a borrow, which turns its top bit on."""
    return bool(((column | _ABOVE) - _ONES) & _TOP_BITS & ~column)


def _zeros(column: bytes) -> Iterator[int]:
    at = 0
    while (at := column.find(bytes(_WIDTH), at)) >= 0:
        offset, misaligned = divmod(at, _WIDTH)
        if not misaligned:
            yield offset
        at = (offset + 1) * _WIDTH
