"""A local gate's taint and rate counts, which its processes share."""

import time
from pathlib import Path

from custos.call import RATE_WINDOW_SECONDS, Taint, raised_taint
from custos.shared_db import SharedDb

SCHEMA = """
CREATE TABLE IF NOT EXISTS sessions (
    actor TEXT, session TEXT, level TEXT, suspicious INTEGER, PRIMARY KEY (actor, session)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS hits (actor TEXT, tool TEXT, at REAL);
CREATE INDEX IF NOT EXISTS hits_by_tool ON hits (actor, tool, at);
"""


class LocalState(SharedDb):
    def __init__(self, path: Path, actor: str) -> None:
        super().__init__(path, SCHEMA)
        self._actor = actor

    def _session(self, session: str | None) -> tuple[Taint, int]:
        if session is None or not self.exists():
            return "clean", 0
        sql = "SELECT level, suspicious FROM sessions WHERE actor = ? AND session = ?"
        return self.one(sql, self._actor, session) or ("clean", 0)

    def level(self, session: str | None) -> Taint:
        return self._session(session)[0]

    def report(self, session: str, level: Taint, suspicious: int) -> tuple[Taint, bool]:
        """The session's new level, and whether it rose."""
        with self.alone():
            before, count = self._session(session)
            after = raised_taint(before, level, count + suspicious)
            if after != before or suspicious:
                self.all(
                    "REPLACE INTO sessions VALUES (?, ?, ?, ?)",
                    self._actor,
                    session,
                    after,
                    count + suspicious,
                )
        return after, after != before

    def recent(self, tool: str) -> int:
        sql = "SELECT count(*) FROM hits WHERE actor = ? AND tool = ? AND at > ?"
        return self.one(sql, self._actor, tool, time.time() - RATE_WINDOW_SECONDS)[0]

    def count(self, tool: str) -> None:
        now = time.time()
        sql = "DELETE FROM hits WHERE actor = ? AND tool = ? AND at <= ?"
        self.all(sql, self._actor, tool, now - RATE_WINDOW_SECONDS)
        self.all("INSERT INTO hits VALUES (?, ?, ?)", self._actor, tool, now)
