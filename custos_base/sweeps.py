"""Periodic Celery tasks. Each finds its work in the database, so a lost or repeated one changes nothing."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from celery import shared_task
from django.db import connection

from custos_base import db

logger = logging.getLogger("custos.worker")

Work = TypeVar("Work", bound=Callable[[], Any])

#: Celery beat's schedule, filled as each app's `tasks` module is imported.
SCHEDULE: dict[str, dict[str, Any]] = {}
#: How late a sweep's task may be before the worker runs the sweep without one.
GRACE_SECONDS = 1.0


class _Sweep:
    def __init__(self, name: str, work: Callable[[], Any], every: float) -> None:
        self.name, self._work, self._every = name, work, every
        self._running = threading.Lock()
        self._began = time.monotonic()

    @property
    def overdue(self) -> bool:
        return not self._running.locked() and time.monotonic() > self._began + self._every + GRACE_SECONDS

    def run(self) -> None:
        if not self._running.acquire(blocking=False):
            return
        self._began = time.monotonic()
        try:
            self._work()
        except Exception:
            # Not as an argument: the log drops those of a line that has an exception.
            logger.exception(f"the sweep {self.name} failed, and will run again")
            connection.close()
        finally:
            self._running.release()
            db.release()


_sweeps: list[_Sweep] = []


def sweep(*, every: float) -> Callable[[Work], Work]:
    """Have the worker run a function every so many seconds, never twice at once in one process.

    Other workers may run it at the same moment, so it claims its work by a conditional UPDATE.
    """

    def register(work: Work) -> Work:
        name = f"{work.__module__}.{work.__name__}"
        _sweeps.append(this := _Sweep(name, work, every))

        @shared_task(name=name, ignore_result=True)
        def task() -> None:
            this.run()

        SCHEDULE[name] = {"task": name, "schedule": every}
        return work

    return register


def start_overdue() -> None:
    """Run the sweeps whose tasks have not come, so that sealing and deadlines outlast the broker and beat."""
    for each in _sweeps:
        if each.overdue:
            threading.Thread(target=each.run, name=each.name, daemon=True).start()
