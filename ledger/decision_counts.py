"""Counts of decisions by hour, kept in the transaction that seals them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec
from django.db import connection

from custos.evidence.records import Event
from custos_base.db import insert, query

# PostgreSQL refuses an index entry over 2,700 bytes, or a NUL, and no event may block sealing.
LONGEST_NAME = 200

_KEY = ("hour", "agent", "policy", "rule", "decision")
_ADD = f"ON CONFLICT ({','.join(_KEY)}) DO UPDATE SET count = ledger_tally.count + excluded.count"

Row = tuple[Any, ...]


def count(events: Iterable[Event]) -> list[Row]:
    """The rows to add for these events, in the order of their index."""
    counts: Counter[Row] = Counter()
    for (hour, *names), number in _as_recorded(events).items():
        with suppress(TypeError, ValueError):
            counts[_hour(hour), *map(_name, names)] += number
    return sorted((*key, number) for key, number in counts.items())


def _as_recorded(events: Iterable[Event]) -> dict[Row, int]:
    counts: dict[Row, int] = {}
    for event in events:
        if "type" not in event:
            try:
                policy, agent = event["policy"], event["actor"]["id"]
                key = (event["ts"][:13], agent, policy["id"], policy["rule"] or "", event["decision"])
                counts[key] = counts.get(key, 0) + 1
            except (KeyError, TypeError):
                continue
    return counts


@lru_cache(maxsize=8)
def _hour(text: str) -> str:
    """In UTC, spelt as Django stores a time in SQLite."""
    return str(datetime.strptime(text, "%Y-%m-%dT%H"))


@lru_cache(maxsize=8192)
def _name(value: object) -> str:
    return str(value)[:LONGEST_NAME].replace("\0", "")


def add(rows: Sequence[Row]) -> None:
    if connection.vendor == "sqlite":
        insert("ledger_tally", (*_KEY, "count"), rows, _ADD)
    elif rows:  # The driver takes far longer over many parameters than PostgreSQL does over JSON.
        query(
            f"INSERT INTO ledger_tally ({','.join(_KEY)}, count)"
            " SELECT (r->>0)::timestamp AT TIME ZONE 'UTC', r->>1, r->>2, r->>3, r->>4, (r->>5)::bigint"
            f" FROM jsonb_array_elements(%s::jsonb) AS r {_ADD}",
            [msgspec.json.encode(rows).decode()],
        )
