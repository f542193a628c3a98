"""The queue of recorded events, as the sealer reads it."""

import time
from itertools import accumulate

import msgspec

from custos.evidence.records import Event, admin_event
from custos.evidence.sealing import CUSTOS
from custos.protocol.canonical import sha256, sorted_json
from custos_base.db import marks, query
from ledger import store

#: Large enough to share one commit among many, small enough to write in a few milliseconds.
BATCH = 500
COMMITTED_WITHIN_SECONDS = 60
#: The action of the record that is sealed in place of a damaged event.
UNREADABLE = "ledger.unreadable"

_REQUIRED = {"v", "ts", "trace_id", "span_id"}
_RESERVED = {"seq", "prev_hash", "prev_root", "record_hash", "sig"}
# Records hold no floats, whose spelling differs between languages. One that slipped in is kept as text.
_decode = msgspec.json.Decoder(float_hook=str).decode


def last_id() -> int:
    return query("SELECT MAX(id) FROM ledger_waiting")[0][0] or 0


def sealed_until() -> float:
    """Returns a time before which every event is sealed. An event is stamped a moment before it commits."""
    now = time.time()
    [(oldest,)] = query("SELECT MIN(recorded_at) FROM ledger_waiting")
    return min(now, oldest or now) - COMMITTED_WITHIN_SECONDS


def any_up_to(last: int) -> bool:
    return bool(query("SELECT 1 FROM ledger_waiting WHERE id <= %s LIMIT 1", [last]))


def holds_call(agent: str, call_id: str) -> bool:
    sql = f"SELECT events FROM ledger_waiting WHERE {store.contains('events')}"
    rows = query(sql, [b'"call_id":' + sorted_json(call_id)])
    return any(
        event.get("call_id") == call_id and event.get("actor", {}).get("id") == agent
        for (stored,) in rows
        for event in _events(stored)
    )


def next_batch() -> tuple[list[int], list[Event]]:
    """The oldest rows, and their events."""
    oldest = query("SELECT id, count FROM ledger_waiting ORDER BY id LIMIT %s", [BATCH])
    if not oldest:
        return [], []
    totals = accumulate(count for _, count in oldest)
    last = next((row[0] for row, total in zip(oldest, totals, strict=True) if total >= BATCH), oldest[-1][0])
    rows = store.read_bytes(
        "SELECT id, events FROM ledger_waiting WHERE id BETWEEN %s AND %s ORDER BY id", [oldest[0][0], last]
    )
    return [row_id for row_id, _ in rows], [event for _, stored in rows for event in _events(stored)]


def remove(ids: list[int]) -> None:
    # By id and not by range: on PostgreSQL a lower id may have been committed since they were read.
    query(f"DELETE FROM ledger_waiting WHERE id IN ({marks(len(ids))})", ids)


def _events(stored: bytes | str) -> list[Event]:
    """No event may block sealing, so what can't be sealed is replaced by a record that says so."""
    try:
        events = _decode(stored)
    except (ValueError, TypeError, RecursionError):
        events = None
    if not events or not isinstance(events, list):
        return [_unreadable(stored if isinstance(stored, bytes) else str(stored).encode())]
    return [
        event
        if type(event) is dict and event.keys() >= _REQUIRED and _RESERVED.isdisjoint(event)
        else _unreadable(sorted_json(event))
        for event in events
    ]


def _unreadable(data: bytes) -> Event:
    return admin_event(UNREADABLE, by=CUSTOS, subject=sha256(data), bytes=len(data))
