"""A local gate's taint and rate counts, in a SQLite file that its processes share."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from custos.call import RATE_WINDOW_SECONDS, Taint, raised_taint
from custos.errors import Unavailable

SCHEMA = """
PRAGMA journal_mode=WAL;
CREATE TABLE IF NOT EXISTS sessions (
    actor TEXT, session TEXT, level TEXT, suspicious INTEGER, PRIMARY KEY (actor, session)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS hits (actor TEXT, tool TEXT, at REAL);
CREATE INDEX IF NOT EXISTS hits_by_tool ON hits (actor, tool, at);
"""


class LocalState:
    """The file is made when there is first something to keep."""

    def __init__(self, path: Path, actor: str) -> None:
        self._path, self._actor = str(path), actor
        self._lock = threading.RLock()
        self._db: Any = None
        self._pid = 0

    def _run(self, sql: str, *params: Any) -> Any:
        import sqlite3

        with self._lock:
            try:
                if self._pid != os.getpid():
                    self._open()
                return self._db.execute(sql, params).fetchone()
            except sqlite3.Error as error:
                raise Unavailable(f"{self._path} is not usable: {error}") from None

    def _open(self) -> None:
        import fcntl
        import sqlite3

        # Switching to WAL fails at once, without waiting, when two processes try it together.
        with open(os.open(f"{self._path}.lock", os.O_CREAT | os.O_WRONLY, 0o600), "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._db = sqlite3.connect(self._path, timeout=20, isolation_level=None, check_same_thread=False)
            self._db.executescript(SCHEMA)
        self._pid = os.getpid()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep other threads and processes out between a read and the write that depends on it."""
        with self._lock:
            self._run("BEGIN IMMEDIATE")
            try:
                yield
                self._run("COMMIT")
            finally:
                self._db.rollback()

    def _session(self, session: str | None) -> tuple[Taint, int]:
        if session is None or (self._db is None and not os.path.exists(self._path)):
            return "clean", 0
        sql = "SELECT level, suspicious FROM sessions WHERE actor = ? AND session = ?"
        return self._run(sql, self._actor, session) or ("clean", 0)

    def level(self, session: str | None) -> Taint:
        return self._session(session)[0]

    def report(self, session: str, level: Taint, suspicious: int) -> tuple[Taint, bool]:
        """The session's new level, and whether anything changed."""
        with self.alone():
            before, count = self._session(session)
            after = raised_taint(before, level, count + suspicious)
            if changed := after != before or suspicious > 0:
                self._run(
                    "REPLACE INTO sessions VALUES (?, ?, ?, ?)",
                    self._actor,
                    session,
                    after,
                    count + suspicious,
                )
        return after, changed

    def recent(self, tool: str) -> int:
        sql = "SELECT count(*) FROM hits WHERE actor = ? AND tool = ? AND at > ?"
        return self._run(sql, self._actor, tool, time.time() - RATE_WINDOW_SECONDS)[0]

    def count(self, tool: str) -> None:
        now = time.time()
        sql = "DELETE FROM hits WHERE actor = ? AND tool = ? AND at <= ?"
        self._run(sql, self._actor, tool, now - RATE_WINDOW_SECONDS)
        self._run("INSERT INTO hits VALUES (?, ?, ?)", self._actor, tool, now)

    def close(self) -> None:
        with self._lock:
            if self._pid == os.getpid():
                self._db.close()
