"""A child process that settles requests of megabytes, each in a transaction of its own.

Parsing one holds the interpreter for tenths of a second, which in the web process would stall every agent.
"""

import asyncio
import logging
import time
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import msgspec

from custos.call import Call
from custos.errors import ServerBusy
from custos_base import secret
from decisions.back_pressure import BackPressure
from decisions.batch import as_answer, commit, disconnect
from decisions.child import start_child
from decisions.meter import meter
from decisions.operations import Operation

logger = logging.getLogger("custos.decisions")

HUGE_BYTES = 2**20
#: The child takes a second to start, and gives its memory back after this long without work.
IDLE_SECONDS = 300


class LargeRequests:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def settle(self, operation: Operation) -> None:
        """Give an operation that is not yet parsed its answer."""
        loop = asyncio.get_running_loop()
        if self._idle:
            self._idle.cancel()
        self._idle = loop.call_later(IDLE_SECONDS, self._stop)
        data, operation.data = operation.data, b""
        asked = (operation.kind, operation.id, data, operation.key, operation.traceparent)
        try:
            try:
                work = self._start().submit(_metered, *asked)
            except BrokenProcessPool:  # The child died while it was idle.
                self._stop()
                work = self._start().submit(_metered, *asked)
            settled, seconds, database_failed = await asyncio.wrap_future(work)
        except (OSError, BrokenProcessPool):
            logger.exception("the process for large requests ended")
            return operation.fail(ServerBusy("the server could not take this large request now"))
        for name, value in settled.items():
            setattr(operation, name, value)
        if database_failed:
            meter.database_failed()
        return meter.committed([operation] if isinstance(operation.body, Call) else [], seconds)

    def _start(self) -> ProcessPoolExecutor:
        self._pool = self._pool or ProcessPoolExecutor(
            1, get_context("spawn"), start_child, (secret.remembered(),)
        )
        return self._pool

    def _stop(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.shutdown(wait=False)


def _metered(*asked: Any) -> tuple[dict[str, Any], float, bool]:
    """Only the web process's meter is scraped, so it is told the seconds and whether the database failed."""
    started, errors = time.perf_counter(), meter.database_errors
    return _settled(BackPressure(), *asked), time.perf_counter() - started, meter.database_errors > errors


def _settled(
    pressure: BackPressure, kind: str, id: str, data: bytes, key: str, traceparent: str | None
) -> dict[str, Any]:
    """What the web process needs of the operation, with nothing in it that is slow to unpack."""
    operation = Operation(kind, id, data, key=key, deliver=lambda _: None, traceparent=traceparent)
    operation.body = None
    try:
        operation.parse()
        commit([operation], pressure)
        while work := operation.detour:
            work()
            commit([operation], pressure)
    except Exception as error:
        operation.fail(as_answer(error))
    finally:
        disconnect()
    if getattr(operation.answer, "args", None):
        operation.answer.args = msgspec.Raw(msgspec.json.encode(operation.answer.args))
    if isinstance(operation.body, Call):
        operation.body = Call(operation.body.tool)
    elif operation.parked_on is None:
        operation.body = None
    return {
        name: getattr(operation, name)
        for name in ("status", "answer", "id", "traceparent", "body", "parked_on")
    }
