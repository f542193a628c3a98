"""A small SQLite file that threads and processes share. It is made when it is first used."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from custos.errors import Unavailable
from custos.forks import memory_lock

_databases: "weakref.WeakSet[SharedDb]" = weakref.WeakSet()
_forking = threading.local()


class SharedDb:
    def __init__(self, path: Path, schema: str) -> None:
        self._path, self._schema = str(path), schema
        self._lock = threading.RLock()
        self._db: Any = None
        self._pid = 0
        with memory_lock:
            _databases.add(self)

    @property
    def used(self) -> bool:
        """Whether this process, or the one that it was forked from, has opened the file."""
        return self._db is not None

    def exists(self) -> bool:
        return self.used or os.access(self._path, os.F_OK)

    def all(self, sql: str, *params: Any) -> list[Any]:
        import sqlite3

        with self._lock:
            try:
                if self._pid != os.getpid():
                    self._open()
                return self._db.execute(sql, params).fetchall()
            except sqlite3.Error as error:
                raise Unavailable(f"{self._path} is not usable: {error}") from None

    def one(self, sql: str, *params: Any) -> Any:
        return next(iter(self.all(sql, *params)), None)

    def _open(self) -> None:
        import fcntl
        import sqlite3

        # Switching to WAL fails at once, without waiting, when two processes try it together.
        with open(os.open(f"{self._path}.lock", os.O_CREAT | os.O_WRONLY, 0o600), "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._db = sqlite3.connect(self._path, timeout=20, isolation_level=None, check_same_thread=False)
            self._db.executescript(f"PRAGMA journal_mode=WAL; {self._schema}")
        self._pid = os.getpid()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep other threads and processes out between a read and the write that depends on it."""
        with self._lock:
            self.all("BEGIN IMMEDIATE")
            try:
                yield
                self.all("COMMIT")
            finally:
                self._db.rollback()

    def close(self) -> None:
        with self._lock:
            if self._pid == os.getpid():
                self._db.close()
                self._pid = 0


def _before_fork() -> None:
    """Close every connection. A child that inherits one takes no file locks of its own, and loses writes."""
    with memory_lock:
        _forking.locked = sorted(_databases, key=id)
    for database in _forking.locked:
        database._lock.acquire()
        if database._pid == os.getpid() and not database._db.in_transaction:
            database.close()


def _after_fork() -> None:
    for database in vars(_forking).pop("locked", ()):
        database._lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
