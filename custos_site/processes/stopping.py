"""Bounds on a web process's stop. Every answer given is already on disk, so leaving early loses nothing."""

import faulthandler
import os
import signal
import threading
from collections.abc import Callable

from custos_site.processes import patches

STOP_SECONDS = 20
LAST_SECONDS = 2


def on_signal(stop: Callable[[], object]) -> None:
    """SIGINT and SIGTERM call `stop`. If the stop then hangs, print where and exit 1."""

    def handle(*_: object) -> None:
        faulthandler.dump_traceback_later(STOP_SECONDS, exit=True)
        stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)


def exit_even_if_a_thread_hangs() -> None:
    """All is recorded and stopped, but Python would wait without limit for a thread still inside a page."""

    def leave() -> None:
        patches.run_exit_handlers()
        os._exit(0)

    timer = threading.Timer(LAST_SECONDS, leave)
    timer.daemon = True
    timer.start()
