"""Periodic Celery tasks. Each finds its work in the database, so a lost or repeated one changes nothing."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from celery import shared_task
from django.db import close_old_connections

Work = TypeVar("Work", bound=Callable[[], Any])

#: Celery beat's schedule, filled as each app's `tasks` module is imported.
SCHEDULE: dict[str, dict[str, Any]] = {}


def sweep(*, every: float) -> Callable[[Work], Work]:
    """Have the worker run a function every so many seconds, never twice at once in one process.

    Other workers may run it at the same moment, so it claims its work by a conditional UPDATE.
    """

    def register(work: Work) -> Work:
        name = f"{work.__module__}.{work.__name__}"
        running = threading.Lock()

        def run() -> None:
            if not running.acquire(blocking=False):
                return
            try:
                work()
            finally:
                running.release()
                close_old_connections()

        shared_task(name=name, ignore_result=True)(run)
        SCHEDULE[name] = {"task": name, "schedule": every}
        return work

    return register
