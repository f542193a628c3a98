"""Bounding the sealing backlog: slow a flood to the worker's pace, and refuse when it has long stopped."""

import time

from custos_base.db import query

LOOK_EVERY_SECONDS = 0.1
COUNT_EVERY_SECONDS = 5.0
TOLERATED_LAG_SECONDS = 0.5
#: About twice what sealing a record takes. A lone caller hardly notices it; a flood leaves the worker time.
PAUSE_PER_OPERATION = 0.0001
MAX_UNSEALED = 1_000_000


class BackPressure:
    def __init__(self) -> None:
        self.lagging = self.full = False
        self._look_at = self._count_at = 0.0

    def look(self) -> None:
        if (now := time.monotonic()) < self._look_at:
            return
        self._look_at = now + LOOK_EVERY_SECONDS
        oldest = query("SELECT recorded_at FROM ledger_waiting ORDER BY id LIMIT 1")
        self.lagging = bool(oldest) and time.time() - oldest[0][0] > TOLERATED_LAG_SECONDS
        if not oldest:
            self.full = False
        elif now >= self._count_at:
            self._count_at = now + COUNT_EVERY_SECONDS
            self.full = (query("SELECT SUM(count) FROM ledger_waiting")[0][0] or 0) >= MAX_UNSEALED

    def pause(self, operations: int) -> None:
        if self.lagging:
            time.sleep(operations * PAUSE_PER_OPERATION)
