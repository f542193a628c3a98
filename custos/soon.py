"""Work that nobody waits for, done a moment later in a thread."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

SECONDS = 0.2


class Soon:
    """Its thread lasts as long as it does, since starting a timer takes about as long as a flush.

    Call `do` under a lock. A forked child needs a new one.
    """

    def __init__(self) -> None:
        self.is_due = False
        self._started = False
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def do(self, work: Callable[[], None]) -> None:
        """Call `work` in `SECONDS`. `is_due` is true until it begins."""
        # No thread can start while the interpreter exits, and the owner's exit handler then does the work.
        with suppress(RuntimeError):
            if not self._started:
                threading.Thread(
                    target=_run, args=(self._queue.get,), name="custos-soon", daemon=True
                ).start()
            self._started = self.is_due = True
            self._queue.put(partial(self._begin, work))

    def _begin(self, work: Callable[[], None]) -> None:
        time.sleep(SECONDS)
        self.is_due = False
        work()

    def stop(self) -> None:
        """End the thread, after any work that is due."""
        if self._started:
            self._started = False
            self._queue.put(None)

    __del__ = stop


def _run(take: Callable[[], Callable[[], None] | None]) -> None:
    while work := take():
        work()
        del work  # So that an owner that is dropped can be collected.
