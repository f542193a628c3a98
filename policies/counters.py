"""The counters of policies' limits, in the server's database. See `custos.lifecycle.counters`."""

import time

from custos.lifecycle.counters import Counters, CounterTables
from custos_base import encryption
from custos_base.db import query

_TABLES = CounterTables(
    query,
    lambda data, key: encryption.encrypt(data, context=f"counter {key}"),
    lambda data, key: encryption.decrypt(data, context=f"counter {key}"),
    counts="decisions_count",
    held="decisions_heldshare",
)


def now(at: float | None = None) -> Counters:
    """Return the counters for one transaction."""
    return Counters(_TABLES, at or time.time())
