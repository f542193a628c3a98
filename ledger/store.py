"""Reads and appends sealed lines and Merkle nodes. They never change, so readers need no transaction."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from django.db import connection

from custos.evidence import merkle
from custos_base.db import marks, query

PAGE = merkle.PAGE
#: SQLite takes longer to compile a long INSERT than to run it, so only these few lengths are used.
_ROWS_PER_STATEMENT = (128, 16, 1)

Stored = tuple[int, bytes]


def read_bytes(sql: str, params: Sequence[Any]) -> list[tuple[Any, ...]]:
    """`query`, for many bytes: Django's cursor would have PostgreSQL send them in hex."""
    if connection.vendor == "sqlite":
        return query(sql, params)
    from psycopg import Cursor

    connection.close_if_health_check_failed()
    connection.ensure_connection()
    with connection.wrap_database_errors, Cursor(connection.connection) as cursor:
        return cursor.execute(sql.encode(), params, binary=True).fetchall()


def contains(column: str) -> str:
    """The SQL condition that a binary column holds the bytes given as a parameter."""
    return f"instr({column}, %s) > 0" if connection.vendor == "sqlite" else f"position(%s IN {column}) > 0"


def size() -> int:
    rows = query("SELECT size FROM ledger_head")
    return rows[0][0] if rows else 0


def between(start: int, stop: int) -> list[Stored]:
    return _select("seq >= %s AND seq < %s ORDER BY seq", [start, stop])


def lines_at(seqs: Sequence[int]) -> list[Stored]:
    """Returns the records with these numbers, in the order given. A deleted one has an empty line."""
    if not seqs:
        return []
    low, high = min(seqs), max(seqs)
    dense = high - low < 2 * len(seqs)
    found = dict(between(low, high + 1) if dense else _select(f"seq IN ({marks(len(seqs))})", seqs))
    return [(seq, found.get(seq, b"")) for seq in seqs]


def _select(condition: str, params: Sequence[int]) -> list[Stored]:
    # SQLite keeps whatever type it is given, and an edit by hand leaves text.
    line = "CAST(line AS BLOB)" if connection.vendor == "sqlite" else "line"
    return read_bytes(f"SELECT seq, {line} FROM ledger_record WHERE {condition}", params)


def append_rows(table: str, types: dict[str, str], rows: Sequence[Sequence[Any]]) -> None:
    """Inserts many rows by the database's fastest way. `types` gives each column's type in PostgreSQL."""
    if connection.vendor == "sqlite":
        _append_to_sqlite(table, list(types), rows)
        return
    with (
        connection.cursor() as cursor,
        connection.wrap_database_errors,
        cursor.copy(f"COPY {table} ({','.join(types)}) FROM STDIN (FORMAT BINARY)") as copy,
    ):
        copy.set_types(list(types.values()))
        for row in rows:
            copy.write_row(row)


def _append_to_sqlite(table: str, columns: list[str], rows: Sequence[Sequence[Any]]) -> None:
    head, row = f"INSERT INTO {table} ({','.join(columns)}) VALUES ", f"({marks(len(columns))})"
    for length in _ROWS_PER_STATEMENT:
        while len(rows) >= length:
            query(head + ",".join([row] * length), list(chain(*rows[:length])))
            rows = rows[length:]


def nodes(ids: list[int]) -> dict[int, bytes]:
    return (
        dict(query(f"SELECT id, hash FROM ledger_node WHERE id IN ({marks(len(ids))})", ids)) if ids else {}
    )


tree = merkle.StoredTree(nodes, lambda start, stop: [line for _, line in between(start, stop)])
