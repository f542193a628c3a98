"""Write transactions, and plain SQL for the paths where the ORM costs too much."""

import fcntl
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, TypeVar

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections, transaction

ROWS_PER_STATEMENT = 256

T = TypeVar("T")

_thread = threading.local()


@contextmanager
def write() -> Iterator[None]:
    """A transaction that changes something. Nested, it is a savepoint."""
    outer = getattr(_thread, "answers", None)
    _thread.answers = dict(outer or {})
    try:
        with _transaction():
            yield
            _thread.answers = None  # What runs on commit is outside of it.
    finally:
        _thread.answers = outer


def once_per_write(ask: Callable[[], T]) -> T:
    """Return `ask()`. Inside a `write()`, its first answer is used until that ends."""
    if (answers := getattr(_thread, "answers", None)) is None:
        return ask()
    if ask not in answers:
        answers[ask] = ask()
    return answers[ask]


@contextmanager
def _transaction() -> Iterator[None]:
    database = connections[DEFAULT_DB_ALIAS]
    if database.vendor != "sqlite" or database.in_atomic_block:
        with transaction.atomic():
            yield
        return
    # SQLite makes a blocked writer poll with growing sleeps. A file lock wakes it at once.
    if (turn := getattr(_thread, "turn", None)) is None:
        turn = _thread.turn = open(settings.CUSTOS_HOME / "write.lock", "ab", buffering=0)  # noqa: SIM115
    fcntl.flock(turn, fcntl.LOCK_EX)
    try:
        with transaction.atomic():
            _thread.writing = database
            try:
                yield
            finally:
                _thread.writing = None
    finally:
        fcntl.flock(turn, fcntl.LOCK_UN)


def query(sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    """Run one statement with `%s` placeholders, and return its rows."""
    # Looking the connection up costs as much as a statement, so an open `write` leaves it at hand.
    database: Any = getattr(_thread, "writing", None) or connections[DEFAULT_DB_ALIAS]
    if database.vendor == "sqlite" and database.in_atomic_block and not database.force_debug_cursor:
        # Django's cursor costs more than SQLite takes for most of these statements.
        with database.wrap_database_errors:
            return database.connection.execute(sql.replace("%s", "?"), params).fetchall()
    with database.cursor() as cursor:
        cursor.execute(sql, params)
        return cursor.fetchall() if cursor.description else []


def marks(count: int) -> str:
    """Placeholders for an IN list or a row."""
    return ",".join(["%s"] * count)


def insert(table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], suffix: str = "") -> None:
    """Insert rows in order, many to a statement. `suffix` may be an ON CONFLICT clause."""
    row = f"({marks(len(columns))})"
    for start in range(0, len(rows), ROWS_PER_STATEMENT):
        chunk = rows[start : start + ROWS_PER_STATEMENT]
        values = ",".join([row] * len(chunk))
        query(f"INSERT INTO {table} ({','.join(columns)}) VALUES {values} {suffix}", list(chain(*chunk)))
