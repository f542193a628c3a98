"""Group commit: whatever is waiting is settled in one transaction, on one thread, and then answered."""

import asyncio
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from django.conf import settings

from custos.errors import ServerBusy, TooMany
from decisions.back_pressure import BackPressure
from decisions.batch import as_answer, commit, disconnect
from decisions.large_requests import HUGE_BYTES, LargeRequests
from decisions.meter import meter
from decisions.operations import LARGE_BYTES, Operation
from decisions.waiting import StatusWaiters

logger = logging.getLogger("custos.decisions")

#: A batch takes half of what waits, within these bounds, so that its callers run while the rest is settled.
MIN_BATCH, MAX_BATCH = 128, 256
#: What one key may have of a batch, unless it has been the only one to ask for `SHARED_SECONDS`.
TURN_OPERATIONS = 32
SHARED_SECONDS = 0.5
MAX_WAITING_PER_KEY = 8192
MAX_WAITING = 32768
MAX_WAITING_BYTES = 96 * 2**20
#: The writer gives a pooled connection back after this long without work.
IDLE_SECONDS = 5


class BatchQueue:
    """`submit` and every operation's `deliver` run on the event loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._arrived: list[Operation] = []
        self._by_key: dict[str, deque[Operation]] = {}
        self._ready = threading.Condition(threading.Lock())
        self._admitted: dict[str, int] = {}
        self._count = self._bytes = 0
        self._last_key = ""
        self._shared_until = 0.0
        self._large = ThreadPoolExecutor(1, "custos-large")
        self._huge = LargeRequests()
        self._engines = ThreadPoolExecutor(16, "custos-engine")
        self._waiters = StatusWaiters(self.resubmit)
        threading.Thread(target=self._write_or_exit, name="custos-writer", daemon=True).start()

    @property
    def backlog(self) -> int:
        return self._count

    def submit(self, operations: list[Operation]) -> None:
        """Take new operations. Each is delivered exactly once."""
        ready = []
        for operation in operations:
            if not self._admit(operation):
                continue
            if operation.size > HUGE_BYTES:
                self._after(asyncio.ensure_future(self._huge.settle(operation)), operation, self._finish)
            elif operation.size > LARGE_BYTES:
                self._aside(operation, operation.parse)
            else:
                try:
                    operation.parse()
                    ready.append(operation)
                except Exception as error:
                    operation.fail(as_answer(error))
                    self._finish([operation])
        self._queue(ready)

    def resubmit(self, operations: list[Operation]) -> None:
        self._queue([operation for operation in operations if self._admit(operation)])

    def _admit(self, operation: Operation) -> bool:
        own = self._admitted.get(operation.key, 0)
        if own >= MAX_WAITING_PER_KEY:
            operation.fail(TooMany("too many of this agent's requests are waiting"))
        elif self._count >= MAX_WAITING or (
            operation.size > LARGE_BYTES and self._bytes + operation.size > MAX_WAITING_BYTES
        ):
            operation.fail(ServerBusy("the server is at capacity"))
        else:
            self._admitted[operation.key] = own + 1
            self._count += 1
            self._bytes += operation.size
            return True
        meter.answered([operation])
        operation.deliver(operation)
        return False

    def _queue(self, operations: list[Operation]) -> None:
        if not operations:
            return
        # Wake the writer once this turn of the loop is over: all that arrived together then shares a commit.
        if not self._arrived:
            self._loop.call_soon(self._hand_over)
        self._arrived += operations

    def _hand_over(self) -> None:
        operations, self._arrived = self._arrived, []
        with self._ready:
            for operation in operations:
                if (waiting := self._by_key.get(operation.key)) is None:
                    waiting = self._by_key[operation.key] = deque()
                waiting.append(operation)
            self._ready.notify()

    def _aside(self, operation: Operation, work: Callable[[], None]) -> None:
        """Do slow work where it holds up nobody else, then queue the operation."""

        def tidily() -> None:
            try:
                work()
            finally:
                disconnect()

        pool = self._large if operation.size > LARGE_BYTES else self._engines
        self._after(self._loop.run_in_executor(pool, tidily), operation, self._queue)

    def _after(
        self, work: asyncio.Future[None], operation: Operation, then: Callable[[list[Operation]], None]
    ) -> None:
        def done(_: object) -> None:
            if (error := work.exception()) is None:
                return then([operation])
            operation.fail(as_answer(error))
            return self._finish([operation])

        work.add_done_callback(done)

    def _finish(self, operations: list[Operation]) -> None:
        meter.answered(operations)
        for operation in operations:
            if operation.detour:
                work, operation.detour = operation.detour, None
                self._aside(operation, work)
                continue
            self._count -= 1
            self._bytes -= operation.size
            if (own := self._admitted.pop(operation.key)) > 1:
                self._admitted[operation.key] = own - 1
            if operation.parked_on is None:
                operation.deliver(operation)
            else:
                self._waiters.park(operation)

    def _take(self) -> list[Operation]:
        """The next batch, from each key in turn, so that one agent's flood delays the others little."""
        batch: list[Operation] = []
        with self._ready:
            if not self._by_key:
                self._ready.wait(IDLE_SECONDS)
            size = min(max(self._count // 2, MIN_BATCH), MAX_BATCH)
            keys, now = list(islice(self._by_key, size)), time.monotonic()
            if keys and keys != [self._last_key]:
                self._last_key, self._shared_until = keys[0], now + SHARED_SECONDS
            share = size if now > self._shared_until else TURN_OPERATIONS
            for key in keys:
                waiting = self._by_key.pop(key)
                batch += _turn(waiting, share)
                if waiting:
                    self._by_key[key] = waiting
                if len(batch) >= size:
                    break
        return batch

    def _write_or_exit(self) -> None:
        """Without its writer the process would look healthy and answer nobody. Every answer is on disk."""
        try:
            self._write_forever()
        except BaseException:
            if not self._loop.is_closed():
                try:
                    logger.critical("the server can't record decisions any more, and exits", exc_info=True)
                finally:
                    os._exit(1)

    def _write_forever(self) -> None:
        pressure = BackPressure()
        while not self._loop.is_closed():
            if batch := self._take():
                _write(batch, pressure)
                self._loop.call_soon_threadsafe(self._finish, batch)
                pressure.pause(len(batch))
                del batch
            elif settings.CUSTOS_CLUSTER:
                disconnect()
        disconnect()


def _write(batch: list[Operation], pressure: BackPressure) -> None:
    started = time.perf_counter()
    try:
        commit(batch, pressure)
    except BaseException as error:
        disconnect()
        failure = as_answer(error)
        for operation in batch:  # Some may hold an answer that was never committed.
            operation.fail(failure)
    try:
        meter.committed(batch, time.perf_counter() - started)
    except Exception:
        logger.exception("a batch could not be counted or traced")


def _turn(waiting: deque[Operation], share: int) -> list[Operation]:
    taken = []
    while waiting and share > 0:
        taken.append(waiting.popleft())
        share -= taken[-1].weight
    return taken


_queues: dict[asyncio.AbstractEventLoop, BatchQueue] = {}


def batch_queue() -> BatchQueue:
    """Return this process's queue."""
    loop = asyncio.get_running_loop()
    if loop not in _queues:
        _queues[loop] = BatchQueue()
    return _queues[loop]
