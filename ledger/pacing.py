"""Makes a command that reads or moves the whole ledger give way to the gate, while that is busy."""

import time

from custos.evidence.records import timestamp
from ledger import store
from ledger.jobs import SCHEDULED_REST
from ledger.models import IndexRow

#: The gate counts as busy while the ledger grows by this many records a second.
BUSY_RATE = 50
#: Longer than the pause between two seals, even on a server that is behind.
MEASURED_OVER_SECONDS = 2
WORK_SECONDS = 0.01


class Pace:
    """`step` is called every few milliseconds, outside any transaction."""

    def __init__(self) -> None:
        self._resumed = self._looked = time.monotonic()
        self._size = store.size()
        # Until it has seen the ledger grow, it goes by when the last records were made.
        seq, since = self._size - BUSY_RATE * MEASURED_OVER_SECONDS, time.time() - MEASURED_OVER_SECONDS
        self._busy = IndexRow.objects.filter(seq=seq, ts__gte=timestamp(since)).exists()

    def step(self) -> None:
        now = time.monotonic()
        if (worked := now - self._resumed) < WORK_SECONDS:
            return
        if (elapsed := now - self._looked) >= MEASURED_OVER_SECONDS:
            size = store.size()
            self._busy, self._size, self._looked = size - self._size >= BUSY_RATE * elapsed, size, now
        if self._busy:
            # By the clock and not the CPU, as a step may hold the write lock while it waits for the disk.
            time.sleep(min(worked, 1) * SCHEDULED_REST)
        self._resumed = time.monotonic()
