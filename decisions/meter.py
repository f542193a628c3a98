"""What this process has answered, in plain counts that cost next to nothing until they are scraped."""

import threading
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable

from custos.protocol.requests import ROUTES
from decisions.operations import Operation

BATCH_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class Meter:
    def __init__(self) -> None:
        #: By operation, status and decision. Only the event loop writes it.
        self.answers: Counter[tuple[str, int, str]] = Counter()
        #: A count for each of `BATCH_SECONDS`, then one of the slower.
        self.batches = [0] * (len(BATCH_SECONDS) + 1)
        self.batch_seconds = 0.0
        self.database_errors = 0
        self._counting = threading.Lock()
        self.database_failed_at = float("-inf")
        #: Given each batch and the seconds it took, when tracing is on.
        self.trace: Callable[[list[Operation], float], None] | None = None

    def answered(self, operations: list[Operation]) -> None:
        """Count those that now have their last answer."""
        self.answers.update(
            [
                (
                    each.kind if each.kind in ROUTES else "unknown",
                    each.status,
                    getattr(each.answer, "decision", ""),
                )
                for each in operations
                if each.detour is None and each.parked_on is None
            ]
        )

    def committed(self, batch: list[Operation], seconds: float) -> None:
        with self._counting:
            self.batches[bisect_left(BATCH_SECONDS, seconds)] += 1
            self.batch_seconds += seconds
        if self.trace:
            self.trace(batch, seconds)

    def database_failed(self) -> None:
        with self._counting:
            self.database_errors += 1
        self.database_failed_at = time.monotonic()


meter = Meter()
