"""Counts of decisions by hour, kept in the transaction that seals them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from django.db import connection

from custos.evidence.records import Event
from ledger.platform.db import insert

# PostgreSQL refuses an index entry over 2,700 bytes, or a NUL, and no event may block sealing.
LONGEST_NAME = 200

Row = tuple[Any, ...]


def count(events: Iterable[Event]) -> list[Row]:
    """The rows to add for these events."""
    keys = []
    for event in events:
        if "type" not in event:
            try:
                policy = event["policy"]
                names = (event["actor"]["id"], policy["id"], policy["rule"] or "", event["decision"])
                keys.append((_hour(event["ts"][:13]), *map(_name, names)))
            except (KeyError, TypeError, ValueError):
                continue
    return [(*key, number) for key, number in Counter(keys).items()]


@lru_cache(maxsize=8)
def _hour(text: str) -> Any:
    return connection.ops.adapt_datetimefield_value(
        datetime.strptime(text, "%Y-%m-%dT%H").replace(tzinfo=UTC)
    )


@lru_cache(maxsize=8192)
def _name(value: object) -> str:
    return str(value)[:LONGEST_NAME].replace("\0", "")


def add(rows: Sequence[Row]) -> None:
    key = ("hour", "agent", "policy", "rule", "decision")
    insert(
        "ledger_tally",
        (*key, "count"),
        rows,
        f"ON CONFLICT ({','.join(key)}) DO UPDATE SET count = ledger_tally.count + excluded.count",
    )
