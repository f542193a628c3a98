"""A child process that settles requests of megabytes, each in a transaction of its own.

Parsing one holds the interpreter for tenths of a second, which in the web process would stall every agent.
"""

import asyncio
import contextlib
import logging
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from custos.call import Call
from custos.errors import ServerBusy
from decisions.back_pressure import Pacing
from decisions.batch import as_answer, commit, disconnect
from decisions.meter import meter
from decisions.operations import Operation

logger = logging.getLogger("custos.decisions")

HUGE_BYTES = 2**20
#: The child takes a second to start, and gives its memory back after this long without work.
IDLE_SECONDS = 300

_CHILD = "import django; django.setup(); from decisions.large_requests import serve; serve()"


class Annex:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "custos-annex")
        self._child: Any = None
        self._idle: asyncio.TimerHandle | None = None

    def settle(self, operation: Operation) -> asyncio.Future[None]:
        """Give an operation that is not yet parsed its answer. Call this on the event loop."""
        loop = asyncio.get_running_loop()
        if self._idle:
            self._idle.cancel()
        self._idle = loop.call_later(IDLE_SECONDS, self._thread.submit, self._dismiss)
        return loop.run_in_executor(self._thread, self._ask, operation)

    def _ask(self, operation: Operation) -> None:
        data, operation.data = operation.data, b""
        try:
            if self._child is None or self._child.poll() is not None:
                self._hire()
            asked = (operation.kind, operation.id, data, operation.key, operation.traceparent)
            pickle.dump(asked, self._child.stdin)
            self._child.stdin.flush()
            settled, seconds, database_failed = pickle.load(self._child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            logger.exception("the process for large requests ended")
            self._dismiss()
            return operation.fail(ServerBusy("the server could not take this large request now"))
        for name, value in settled.items():
            setattr(operation, name, value)
        if database_failed:
            meter.database_failed()
        return meter.committed([operation] if isinstance(operation.body, Call) else [], seconds)

    def _hire(self) -> None:
        self._dismiss()
        # Its own session keeps Ctrl-C from it. It ends when its input closes, so also after our `kill -9`.
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )

    def _dismiss(self) -> None:
        child, self._child = self._child, None
        if child:
            with contextlib.suppress(BrokenPipeError), child:
                pass


def serve() -> None:
    pacing, answers, sys.stdout = Pacing(), sys.stdout.buffer, sys.stderr
    with contextlib.suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            answers.write(pickle.dumps(_metered(pacing, *pickle.load(sys.stdin.buffer))))
            answers.flush()


def _metered(pacing: Pacing, *asked: Any) -> tuple[dict[str, Any], float, bool]:
    """Only the web process's meter is scraped, so it is told the seconds and whether the database failed."""
    started, errors = time.perf_counter(), meter.database_errors
    return _settled(pacing, *asked), time.perf_counter() - started, meter.database_errors > errors


def _settled(
    pacing: Pacing, kind: str, id: str, data: bytes, key: str, traceparent: str | None
) -> dict[str, Any]:
    """What the web process needs of the operation, with nothing in it that is slow to unpack."""
    operation = Operation(kind, id, data, key=key, deliver=lambda _: None, traceparent=traceparent)
    operation.body = None
    try:
        operation.parse()
        commit([operation], pacing)
        while work := operation.detour:
            work()
            commit([operation], pacing)
    except Exception as error:
        operation.fail(as_answer(error))
    finally:
        disconnect()
    if "args" in operation.answer:
        operation.answer["args"] = msgspec.Raw(msgspec.json.encode(operation.answer["args"]))
    if isinstance(operation.body, Call):
        operation.body = Call(operation.body.tool)
    elif operation.parked_on is None:
        operation.body = None
    return {
        name: getattr(operation, name)
        for name in ("status", "answer", "id", "traceparent", "body", "parked_on")
    }
