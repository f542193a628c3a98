"""Keeps the search index: one row for each sealed record, which holds the fields that filters compare."""

from collections.abc import Iterable
from typing import Any

import msgspec

from custos.protocol.canonical import sha256
from custos_base.db import insert, query, write
from ledger import store

TABLE = "ledger_indexrow"
COLUMNS = (
    *("seq", "ts", "type", "agent", "call_id", "trace_id", "session", "user_id", "tool"),
    *("policy", "rule", "decision", "detail", "review_status", "reviewer", "grant_id"),
)
#: Values of `detail`: a decision that shadow mode let through, and the attestation that lists leave out.
SHADOW, HEARTBEAT = "advisory", "heartbeat"
#: PostgreSQL refuses an index entry of over 2,700 bytes.
LONGEST_BYTES = 2000

Row = tuple[Any, ...]


class _Part(msgspec.Struct, frozen=True, gc=False):
    id: str | None = None
    rule: str | None = None
    effect: str | None = None
    reason: Any = None
    grant: Any = None


class _Fields(msgspec.Struct, gc=False):
    """The indexed fields of every type of record, so that the sealer decodes a line only once."""

    ts: str = ""
    type: str = "decision"
    actor: _Part = _Part()
    policy: _Part = _Part()
    enforcement: _Part = _Part()
    attestation: _Part = _Part()
    detail: Any = None
    call_id: str | None = None
    trace_id: str | None = None
    session: str | None = None
    user: str | None = None
    tool: str | None = None
    decision: str | None = None
    action: str | None = None
    status: str | None = None
    reviewer: str | None = None
    by: str | None = None
    grant: int | None = None


_decode = msgspec.json.Decoder(_Fields).decode


def key(value: str) -> str:
    """Returns a value as the index holds it: itself, or its hash if PostgreSQL could not store it."""
    data = value.encode()
    return "\1" + sha256(data) if len(data) > LONGEST_BYTES or b"\0" in data or b"\1" in data else value


def row_of(seq: int, line: bytes) -> Row:
    """Returns a line's row. It never raises: a damaged line has the type `unreadable`."""
    try:
        it = _decode(line)
    except (ValueError, RecursionError):
        it = _Fields(type="unreadable")
    detail, review_status, reviewer, grant = None, None, it.reviewer, it.grant
    if it.enforcement.effect == SHADOW:
        detail = SHADOW
    elif it.type == "approval":
        review_status = it.status
    elif it.attestation.reason == HEARTBEAT:
        detail = HEARTBEAT
    elif it.action == "grant.create" and isinstance(it.detail, dict):
        reviewer, grant = it.by, it.detail.get("grant")
    row = (
        *(seq, it.ts, it.type, it.actor.id, it.call_id, it.trace_id, it.session, it.user, it.tool),
        *(it.policy.id, it.policy.rule, it.decision, detail, review_status, reviewer),
        None if grant is None else str(grant),
    )
    if (
        len(line) > LONGEST_BYTES or b"\\u000" in line
    ):  # Only such a line can hold a value that `key` changes.
        return tuple(key(value) if isinstance(value, str) else value for value in row)
    return row


def rows_of(records: Iterable[store.Stored]) -> list[Row]:
    return [row_of(seq, line) for seq, line in records]


def add(rows: list[Row]) -> None:
    """Adds the rows of a batch, in the transaction that seals it."""
    store.append_rows(TABLE, dict.fromkeys(COLUMNS, "text") | {"seq": "int8"}, rows)


def catch_up(size: int) -> None:
    """Indexes records below `size` that an earlier version sealed. Racing processes write the same rows."""
    [(last,)] = query(f"SELECT MAX(seq) FROM {TABLE}")
    step = 16 * store.PAGE
    for start in range(0 if last is None else last + 1, size, step):
        rows = rows_of(store.between(start, min(start + step, size)))
        with write():
            insert(TABLE, COLUMNS, rows, "ON CONFLICT DO NOTHING")


def agrees(start: int, lines: list[bytes]) -> bool:
    """Says whether the lines from record `start` on are indexed truly. If not, filters could hide some."""
    sql = f"SELECT {','.join(COLUMNS)} FROM {TABLE} WHERE seq >= %s AND seq < %s ORDER BY seq"
    return query(sql, [start, start + len(lines)]) == rows_of(enumerate(lines, start))


def is_whole(start: int, stop: int) -> bool:
    """Says whether each record from `start` up to `stop` still has a row."""
    sql = f"SELECT COUNT(*) FROM {TABLE} WHERE seq >= %s AND seq < %s"
    return query(sql, [start, stop]) == [(stop - start,)]
