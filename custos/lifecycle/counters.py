"""Counters in SQL, for the server's database and for a local gate's file.

Each row of `counts` holds a counter's running total before and after it, encrypted. The total of any window
is then the last row's `after` less the first row's `before`: two index look-ups, however many calls it holds.
The shares of held calls are in `held`, and count for as long as their holds are open.
"""

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from itertools import chain
from typing import Any

from msgspec import Struct

from custos.lifecycle.state import Amount, Share

_KEYS_PER_STATEMENT = 200
#: A count that lies further ahead than this was made before the clock was set back.
_AHEAD_SECONDS = 1


class CounterTables(Struct, frozen=True):
    """How a store runs SQL, with `%s` for parameters, and what it calls the tables."""

    query: Callable[[str, Sequence[Any]], list[Any]]
    encrypt: Callable[[bytes, str], bytes]
    decrypt: Callable[[bytes, str], bytes]
    counts: str
    held: str


class _Counter(Struct):
    """A counter as this transaction has read it, and what it has added since."""

    total: Amount
    last_at: float
    #: By the start of a window, the total before it.
    before: dict[float, Amount]
    held: dict[str, Amount]
    added: Amount = 0
    window: float | None = None
    changed: bool = False


def _amounts(text: bytes) -> list[Amount]:
    return [Fraction(part.decode()) if b"/" in part else int(part) for part in text.split()]


class Counters:
    """The counters of one transaction, which keeps other writers of them out. Call `save` at its end."""

    def __init__(self, tables: CounterTables, now: float) -> None:
        self._tables, self._now = tables, now
        self._read: dict[str, _Counter] = {}

    def total(self, key: str, since: float) -> Amount:
        counter = self._read.get(key)
        if counter is None or since not in counter.before:
            self.load([(key, since)])
            counter = self._read[key]
        return counter.total - counter.before[since] + counter.added + sum(counter.held.values())

    def load(self, windows: Iterable[tuple[str, float]]) -> None:
        """Read many counters with few statements. Each is named by its key and the start of its window."""
        wanted = list(windows)
        for start in range(0, len(wanted), _KEYS_PER_STATEMENT):
            self._load(wanted[start : start + _KEYS_PER_STATEMENT])

    def _load(self, windows: list[tuple[str, float]]) -> None:
        tables, now = self._tables, self._now
        rows = f"FROM {tables.counts} WHERE key = column1"
        found = tables.query(
            f"SELECT column1, column2, (SELECT totals {rows} AND at > column2 ORDER BY at, id LIMIT 1), "
            f"(SELECT totals {rows} ORDER BY at DESC, id DESC LIMIT 1), (SELECT max(at) {rows}), "
            f"EXISTS (SELECT 1 FROM {tables.held} WHERE key = column1) "
            f"FROM (VALUES {','.join(['(%s, CAST(%s AS double precision))'] * len(windows))}) AS wanted",
            list(chain(*windows)),
        )
        for key, since, first, last, last_at, has_held in found:
            if (counter := self._read.get(key)) is None:
                if last_at and last_at > now + _AHEAD_SECONDS:
                    tables.query(
                        f"UPDATE {tables.counts} SET at = %s WHERE key = %s AND at > %s", [now, key, now]
                    )
                    last_at = now
                total = _amounts(tables.decrypt(last, key))[1] if last else 0
                counter = self._read[key] = _Counter(
                    total, last_at or 0, {}, self._held(key) if has_held else {}
                )
            counter.before[since] = _amounts(tables.decrypt(first, key))[0] if first else counter.total

    def _held(self, key: str) -> dict[str, Amount]:
        tables = self._tables
        sql = f"SELECT hold, amount FROM {tables.held} WHERE key = %s"
        return {hold: _amounts(tables.decrypt(amount, key))[0] for hold, amount in tables.query(sql, [key])}

    def add(self, shares: Iterable[Share]) -> None:
        """Count the shares of a released call."""
        for share in shares:
            if share.key not in self._read:
                self.load([(share.key, self._now)])
            counter = self._read[share.key]
            counter.added += share.amount
            counter.window, counter.changed = share.window, True

    def hold(self, hold: str, shares: Iterable[Share]) -> None:
        """Count the shares of a held call, until `give_back` is called with the same name."""
        tables = self._tables
        for key, amount, window in ((each.key, each.amount, each.window) for each in shares):
            sql = f"INSERT INTO {tables.held} (key, hold, amount, seconds) VALUES (%s, %s, %s, %s)"
            tables.query(sql, [key, hold, tables.encrypt(str(amount).encode(), key), window])
            if counter := self._read.get(key):
                counter.held[hold] = amount

    def held_by(self, hold: str) -> tuple[Share, ...]:
        tables = self._tables
        rows = tables.query(f"SELECT key, amount, seconds FROM {tables.held} WHERE hold = %s", [hold])
        return tuple(
            Share(key, _amounts(tables.decrypt(amount, key))[0], window) for key, amount, window in rows
        )

    def give_back(self, hold: str) -> None:
        self._tables.query(f"DELETE FROM {self._tables.held} WHERE hold = %s", [hold])
        for counter in self._read.values():
            counter.held.pop(hold, None)

    def save(self) -> None:
        """Write one row for each counter that was added to."""
        tables, rows = self._tables, []
        for key, counter in self._read.items():
            if counter.changed:
                at = max(self._now, counter.last_at)
                totals = tables.encrypt(f"{counter.total} {counter.total + counter.added}".encode(), key)
                rows.append((key, at, counter.window and at + counter.window, totals))
        for start in range(0, len(rows), _KEYS_PER_STATEMENT):
            chunk = rows[start : start + _KEYS_PER_STATEMENT]
            values = ",".join(["(%s, %s, %s, %s)"] * len(chunk))
            sql = f"INSERT INTO {tables.counts} (key, at, expires_at, totals) VALUES {values}"
            tables.query(sql, list(chain(*chunk)))
        self._read.clear()

    def remove_expired(self, most: int) -> int:
        """Delete at most so many counts that no window holds any more, and return how many there were."""
        counts = self._tables.counts
        old = f"SELECT id FROM {counts} WHERE expires_at < %s LIMIT {most}"
        return len(self._tables.query(f"DELETE FROM {counts} WHERE id IN ({old}) RETURNING id", [self._now]))
