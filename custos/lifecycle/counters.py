"""Counters in SQL, for the server's database and for a local gate's file.

Each row of `counts` holds a counter's running total before and after it, encrypted. The total of any window
is then the last row's `after` less the first row's `before`: two index look-ups, however many calls it holds.
The shares of held calls are in `held`, and count for as long as their holds are open.
"""

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from typing import Any

from msgspec import Struct, json

from custos.lifecycle.state import Share
from custos.policy.model import Amount

_KEYS_PER_STATEMENT = 200
#: A count that lies further ahead than this was made before the clock was set back.
_AHEAD_SECONDS = 1
_RECENT = 5000
_NOTHING = (0,)


class CounterTables(Struct, frozen=True):
    """How a store runs SQL, with `%s` for parameters, and what it calls the tables."""

    query: Callable[[str, Sequence[Any]], list[Any]]
    encrypt: Callable[[bytes, str], bytes]
    decrypt: Callable[[bytes, str], bytes]
    counts: str
    held: str


class _Counter(Struct, gc=False):
    """A counter as this transaction has read it."""

    total: Amount
    last_at: float
    #: By the start of a window, the total before it.
    before: dict[float, Amount]
    held: dict[str, Amount]


def pack(shares: Iterable[Share]) -> bytes:
    """Return shares as bytes, which the caller encrypts."""
    return json.encode([(s.key, f"{s.amount} {s.most}", s.window, s.limit, s.over) for s in shares])


def unpack(data: bytes) -> tuple[Share, ...]:
    found = []
    for key, amounts, window, limit, over in json.decode(data):
        amount, most = _amounts(amounts.encode())
        found.append(Share(key, amount, window, limit, most, over))
    return tuple(found)


def _amounts(text: bytes) -> list[Amount]:
    return [Fraction(part.decode()) if b"/" in part else int(part) for part in text.split()]


@lru_cache(maxsize=64)
def _reading(counts: str, held: str, windows: int) -> str:
    """Return the statement that reads windows by their keys and starts. It leaves out unused counters."""
    rows = f"FROM {counts} WHERE key = column1"
    is_held = f"(SELECT 1 FROM {held} WHERE key = column1 LIMIT 1)"
    return (
        f"SELECT column1, column2, (SELECT totals {rows} AND at > column2 ORDER BY at, id LIMIT 1), "
        f"(SELECT totals {rows} ORDER BY at DESC, id DESC LIMIT 1), (SELECT max(at) {rows}), {is_held} "
        f"FROM (VALUES {','.join(['(%s, CAST(%s AS double precision))'] * windows)}) AS wanted "
        f"WHERE (SELECT 1 {rows} ORDER BY at LIMIT 1) = 1 OR {is_held} = 1"
    )


class Counters:
    """The counters of one transaction, which keeps other writers of them out. Call `save` at its end."""

    def __init__(self, tables: CounterTables, now: float) -> None:
        self._tables, self._now = tables, now
        self._read: dict[str, _Counter] = {}
        #: What this transaction has added to each counter, and the last share that did.
        self._added: dict[str, tuple[Amount, Share]] = {}

    def total(self, key: str, since: float) -> Amount:
        counter = self._read.get(key)
        if counter is None or since not in counter.before:
            self.load([(key, since)])
            counter = self._read[key]
        added = self._added.get(key, _NOTHING)[0] if since < self._now else 0
        return counter.total - counter.before[since] + added + sum(counter.held.values())

    def load(self, windows: Iterable[tuple[str, float]]) -> None:
        """Read many counters with few statements. Each is named by its key and the start of its window."""
        wanted = list(windows)
        for start in range(0, len(wanted), _KEYS_PER_STATEMENT):
            self._load(wanted[start : start + _KEYS_PER_STATEMENT])

    def _load(self, windows: list[tuple[str, float]]) -> None:
        tables, now = self._tables, self._now
        found = tables.query(_reading(tables.counts, tables.held, len(windows)), list(chain(*windows)))
        for key, since, first, last, last_at, has_held in found:
            if (counter := self._read.get(key)) is None:
                if last_at and last_at > now + _AHEAD_SECONDS:
                    tables.query(
                        f"UPDATE {tables.counts} SET at = %s WHERE key = %s AND at > %s", [now, key, now]
                    )
                    last_at = now
                total = 0 if last is None else self._totals(key, last)[1]
                counter = self._read[key] = _Counter(
                    total, last_at or 0, {}, self._held(key) if has_held else {}
                )
            counter.before[since] = counter.total if first is None else self._totals(key, first)[0]
        for key, since in windows:
            self._read.setdefault(key, _Counter(0, 0, {}, {})).before.setdefault(since, 0)

    def _totals(self, key: str, stored: bytes) -> list[Amount]:
        return _amounts(self._tables.decrypt(stored, key)) if stored else [0, 1]

    def _held(self, key: str) -> dict[str, Amount]:
        rows = self._tables.query(f"SELECT hold, amount FROM {self._tables.held} WHERE key = %s", [key])
        return {hold: unpack(self._tables.decrypt(share, key))[0].amount for hold, share in rows}

    def add(self, shares: Iterable[Share]) -> None:
        """Count the shares of a released call."""
        for share in shares:
            self._added[share.key] = (self._added.get(share.key, _NOTHING)[0] + share.amount, share)

    def hold(self, hold: str, shares: Iterable[Share]) -> None:
        """Count the shares of a held call, until `give_back` is called with the same name."""
        tables = self._tables
        for share in shares:
            sql = f"INSERT INTO {tables.held} (key, hold, amount, seconds) VALUES (%s, %s, %s, %s)"
            tables.query(sql, [share.key, hold, tables.encrypt(pack([share]), share.key), share.window])
            if counter := self._read.get(share.key):
                counter.held[hold] = share.amount

    def held_by(self, hold: str) -> tuple[Share, ...]:
        rows = self._tables.query(f"SELECT key, amount FROM {self._tables.held} WHERE hold = %s", [hold])
        return tuple(unpack(self._tables.decrypt(share, key))[0] for key, share in rows)

    def recent_keys(self) -> list[str]:
        """Return the keys of the counters that were last added to, and of those that held calls count in."""
        tables = self._tables
        latest = tables.query(f"SELECT key FROM {tables.counts} ORDER BY id DESC LIMIT {_RECENT}", [])
        held = tables.query(f"SELECT key FROM {tables.held} LIMIT {_RECENT}", [])
        return list(dict.fromkeys(key for (key,) in (*held, *latest)))

    def give_back(self, hold: str) -> None:
        self._tables.query(f"DELETE FROM {self._tables.held} WHERE hold = %s", [hold])
        for counter in self._read.values():
            counter.held.pop(hold, None)

    def save(self) -> None:
        """Write one row for each counter that was added to."""
        if not self._added:
            return self._read.clear()
        tables, now, rows = self._tables, self._now, []
        self.load(
            (key, now) for key, (_, share) in self._added.items() if share.limit and key not in self._read
        )
        for key, (added, share) in self._added.items():
            at, totals = now, b""  # `after` asks only whether a window holds a row, so a mark has no totals.
            if share.limit:
                counter = self._read[key]
                before = 0 if share.window is None else counter.total
                at = max(now, counter.last_at)
                totals = tables.encrypt(f"{before} {counter.total + added}".encode(), key)
            rows.append((key, at, share.window and at + share.window, totals))
        for start in range(0, len(rows), _KEYS_PER_STATEMENT):
            chunk = rows[start : start + _KEYS_PER_STATEMENT]
            if lasting := [key for key, _, expires_at, _ in chunk if expires_at is None]:
                places = ",".join(["%s"] * len(lasting))  # A counter with no window keeps one row.
                tables.query(f"DELETE FROM {tables.counts} WHERE key IN ({places})", lasting)
            values = ",".join(["(%s, %s, %s, %s)"] * len(chunk))
            sql = f"INSERT INTO {tables.counts} (key, at, expires_at, totals) VALUES {values}"
            tables.query(sql, list(chain(*chunk)))
        self._added.clear()
        return self._read.clear()

    def remove_expired(self, most: int) -> int:
        """Delete at most so many counts that no window holds any more, and return how many there were."""
        counts = self._tables.counts
        old = f"SELECT id FROM {counts} WHERE expires_at < %s LIMIT {most}"
        return len(self._tables.query(f"DELETE FROM {counts} WHERE id IN ({old}) RETURNING id", [self._now]))
