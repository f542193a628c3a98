"""Write transactions, and plain SQL for the paths where the ORM costs too much."""

import fcntl
import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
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
    db = database()
    if db.vendor != "sqlite" or db.in_atomic_block:
        with transaction.atomic():
            yield
        return
    # SQLite makes a blocked writer poll with growing sleeps. A file lock wakes it at once.
    if (turn := getattr(_thread, "turn", None)) is None:
        turn = _thread.turn = open(settings.CUSTOS_HOME / "write.lock", "ab", buffering=0)  # noqa: SIM115
    fcntl.flock(turn, fcntl.LOCK_EX)
    try:
        with transaction.atomic():
            _thread.writing = db
            try:
                yield
            finally:
                _thread.writing = None
    finally:
        fcntl.flock(turn, fcntl.LOCK_UN)


def database() -> Any:
    """Return this thread's connection. Django's look-up costs as much as a statement, so `write` keeps it."""
    return getattr(_thread, "writing", None) or connections[DEFAULT_DB_ALIAS]


def release() -> None:
    """Give this thread's connection back to the pool. SQLite's stays open: opening it costs several calls."""
    if settings.CUSTOS_CLUSTER:
        database().close()


def empty_log(idle_seconds: float = 0) -> None:
    """Move SQLite's log into the database, unless it was written that recently or somebody is reading.

    The log holds earlier copies of pages, and so what has been erased.
    """
    if settings.CUSTOS_CLUSTER:
        return
    name = database().settings_dict["NAME"]
    with suppress(FileNotFoundError, sqlite3.OperationalError):
        log = os.stat(f"{name}-wal")
        if log.st_size and abs(time.time() - log.st_mtime) >= idle_seconds:
            with closing(sqlite3.connect(name, timeout=0)) as impatient:
                impatient.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def query(sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    """Run one statement with `%s` placeholders, and return its rows."""
    db = database()
    if db.vendor == "sqlite" and db.in_atomic_block and not db.force_debug_cursor:
        # Django's cursor costs more than SQLite takes for most of these statements.
        try:
            return db.connection.execute(_for_sqlite(sql), params).fetchall()
        except db.Database.Error:
            with db.wrap_database_errors:
                raise
    with db.cursor() as cursor:
        cursor.execute(sql, params)
        return cursor.fetchall() if cursor.description else []


@lru_cache(maxsize=256)
def _for_sqlite(sql: str) -> str:
    # With OR FAIL, SQLite keeps no copy of each page for undoing one statement. An error undoes the `write`.
    return re.sub("^(INSERT|UPDATE) ", r"\1 OR FAIL ", sql).replace("%s", "?")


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
