"""What a pipeline has learned, in a SQLite file that processes share."""

import os
from pathlib import Path
from typing import Any

import msgspec

from custos.evidence.records import timestamp
from custos.home import ensure_home, home_path
from custos.selection import counts
from custos.shared_db import SharedDb

#: A learned score stays within this distance of zero, so a tool with a long record can still change rank.
SCORE_LIMIT = 1.0
REWARDS_KEPT = 1000

# Scores only rank calls, so a commit is not worth waiting for the disk.
_SCHEMA = """
PRAGMA synchronous=NORMAL;
CREATE TABLE IF NOT EXISTS scores (tool TEXT PRIMARY KEY, value REAL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS counts (tool TEXT PRIMARY KEY, value INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS rewards (
    number INTEGER PRIMARY KEY, subject TEXT, reward REAL, total REAL, at TEXT);
CREATE TABLE IF NOT EXISTS checkpoints (name TEXT PRIMARY KEY, state BLOB) WITHOUT ROWID;
"""


def scores_path(folder: Path | None = None) -> Path:
    return (folder or home_path()) / "scores.sqlite"


class Store:
    """Learned scores, selection counts, rewards and named checkpoints, in `store_dir` or `CUSTOS_HOME`."""

    def __init__(self, store_dir: str | os.PathLike[str] | None = None) -> None:
        self.store_dir = Path(store_dir).expanduser().absolute() if store_dir else ensure_home()
        self.store_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._db = SharedDb(scores_path(self.store_dir), _SCHEMA)

    def close(self) -> None:
        counts.write_all()
        self._db.close()

    def scores(self) -> dict[str, float]:
        """Best first."""
        return dict(self._db.all("SELECT tool, value FROM scores ORDER BY value DESC, tool"))

    def score(self, tool: str) -> float:
        return (self._db.one("SELECT value FROM scores WHERE tool = ?", tool) or (0.0,))[0]

    def learn(self, tool: str, reward: float, rate: float) -> tuple[float, float]:
        """Move a tool's score by `rate * reward`, and return the old and the new one."""
        with self._db.alone():
            old = self.score(tool)
            new = max(-SCORE_LIMIT, min(SCORE_LIMIT, round(old + rate * reward, 12)))
            self._db.all("REPLACE INTO scores VALUES (?, ?)", tool, new)
            self._add_reward(tool, reward)
        return old, new

    def reset_scores(self, tool: str | None = None) -> int:
        return self._reset("scores", tool)

    def counts(self) -> dict[str, int]:
        counts.write_all()
        return dict(self._db.all("SELECT tool, value FROM counts"))

    def count(self, tools: list[str]) -> None:
        counts.add(self._db, tools)

    def reset_counts(self, tool: str | None = None) -> int:
        counts.write_all()
        return self._reset("counts", tool)

    def _reset(self, table: str, tool: str | None) -> int:
        return len(self._db.all(f"DELETE FROM {table} WHERE tool = coalesce(?, tool) RETURNING 1", tool))

    def add_reward(self, subject: str, reward: float) -> None:
        with self._db.alone():
            self._add_reward(subject, reward)

    def _add_reward(self, subject: str, reward: float) -> None:
        number, total = self.reward_totals()
        row = (number + 1, subject, reward, total + reward, timestamp())
        self._db.all("INSERT INTO rewards VALUES (?, ?, ?, ?, ?)", *row)
        self._db.all("DELETE FROM rewards WHERE number <= ?", number + 1 - REWARDS_KEPT)

    def reward_totals(self) -> tuple[int, float]:
        """How many rewards there have been, and their sum."""
        return self._db.one("SELECT number, total FROM rewards ORDER BY number DESC LIMIT 1") or (0, 0.0)

    def rewards(self, last: int) -> list[tuple[str, float, str]]:
        """The newest rewards, oldest first, each with its subject and time."""
        return self._db.all("SELECT subject, reward, at FROM rewards ORDER BY number DESC LIMIT ?", last)[
            ::-1
        ]

    def reset_rewards(self) -> None:
        self._db.all("DELETE FROM rewards")

    def save(self, name: str, state: dict[str, Any]) -> bool:
        self._db.all("REPLACE INTO checkpoints VALUES (?, ?)", name, msgspec.json.encode(state, enc_hook=str))
        return True

    def load(self, name: str) -> dict[str, Any] | None:
        row = self._db.one("SELECT state FROM checkpoints WHERE name = ?", name)
        return row and msgspec.json.decode(row[0])

    def delete(self, name: str) -> bool:
        return bool(self._db.all("DELETE FROM checkpoints WHERE name = ? RETURNING 1", name))

    def list_checkpoints(self) -> list[str]:
        return [name for (name,) in self._db.all("SELECT name FROM checkpoints")]

    def clear_all(self) -> None:
        self._db.all("DELETE FROM checkpoints")
