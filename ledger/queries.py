"""Searching sealed records."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec

from ledger import index, store

Moment = datetime | str

_END_OF_TIME = "9999-99"
_FIRST_READ = 64
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def find(*, limit: int = 50, **filters: Any) -> list[dict[str, Any]]:
    """Records that match every filter, newest first. The filters are those of `scan`."""
    return [parse(seq, line) for seq, line in islice(scan(**filters), limit)]


def parse(seq: int, line: bytes) -> dict[str, Any]:
    """A stored line as a record. A damaged one must not take down the pages that report the damage."""
    try:
        record = _decode(line)
    except (ValueError, RecursionError):
        record = {"type": "unreadable"}
    record["seq"] = seq
    return record


def scan(
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    before: int | None = None,
    after: int | None = None,
    newest_first: bool = True,
    **fields: str | None,
) -> Iterator[tuple[int, bytes]]:
    """The `seq` and line of each match among the records sealed so far, read as they are asked for.

    `fields` are those of `index.FIELDS`, compared exactly; None is no filter, and a decision's `type` is
    `decision`. `since` is inclusive; `until`, `before` and `after` (both a `seq`) are exclusive.
    """
    if unknown := fields.keys() - index.FIELDS.keys():
        raise TypeError(f"unknown filter: {', '.join(sorted(unknown))}")
    wanted = {field: value for field, value in fields.items() if value is not None}
    first, last = _stamp(since or ""), _stamp(until or _END_OF_TIME)
    start = 0 if after is None else max(after + 1, 0)
    stop = store.size() if before is None else min(before, store.size())
    # Lines are canonical, so one that lacks a value's bytes need not be parsed.
    spelt = (msgspec.json.encode(value) for field, value in wanted.items() if field not in index.IMPLIED)
    needle = max(spelt, key=len, default=b"")
    for seqs in _candidates(wanted, first, last, start, stop, newest_first):
        for part in (seqs[:_FIRST_READ], seqs[_FIRST_READ:]):
            if not (wanted or since or until):
                yield from store.lines_at(part)
                continue
            for seq, line in store.lines_at(part):
                if needle in line and (facts := index.facts(line)).match(wanted) and first <= facts.ts < last:
                    yield seq, line


def _candidates(
    wanted: dict[str, str], since: str, until: str, start: int, stop: int, newest_first: bool
) -> Iterator[list[int]]:
    indexed = min(index.indexed_size(), stop)
    rest = range(max(start, indexed), stop)[:: -1 if newest_first else 1]
    recent = (list(rest[at : at + store.SEGMENT]) for at in range(0, len(rest), store.SEGMENT))
    older = index.candidates(wanted, since, until, start, indexed, newest_first=newest_first)
    for source in (recent, older) if newest_first else (older, recent):
        yield from source


def _stamp(moment: Moment) -> str:
    """A time as records spell it, which sorts as text."""
    if isinstance(moment, str):
        return moment
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
