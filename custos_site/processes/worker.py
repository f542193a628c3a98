"""A Celery worker with beat in a thread. Any number may run: repeating a sweep changes nothing."""

import logging
import os
import signal
import sys
import threading
import time
import warnings

from celery import signals
from celery.exceptions import SecurityWarning

from custos_site.processes.tuning import relax_garbage_collector

logger = logging.getLogger("custos.worker")


def run() -> None:
    from custos_site.celery import app

    # Celery's advice against running as root names an option that this command does not have.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    signals.setup_logging.connect(_keep_our_logging)
    signals.worker_ready.connect(_start_beat)
    # No thread may be at work yet: Celery sets environment variables here, which crashes one that reads any.
    worker = app.Worker(quiet=True, without_gossip=True, without_mingle=True, without_heartbeat=True)
    threading.Thread(target=_run_overdue_sweeps, name="custos-overdue-sweeps", daemon=True).start()
    relax_garbage_collector()
    worker.start()


def _keep_our_logging(**_: object) -> None:
    """Celery leaves logging alone when this signal has a receiver."""


def _start_beat(**_: object) -> None:
    """Only once the worker is up: Celery's imports are lazy, and deadlock when two threads make them."""
    threading.Thread(target=_beat_forever, name="custos-beat", daemon=True).start()


def _beat_forever() -> None:
    from celery.beat import Scheduler

    from custos_site.celery import app

    while True:
        try:
            scheduler = Scheduler(app, max_interval=1)
            # Beat plans by the wall clock, so when that is set back it must plan anew.
            seen = 0.0
            while (now := time.time()) >= seen:
                seen = now
                time.sleep(max(0.0, scheduler.tick()))
        except Exception:
            logger.exception("beat failed and starts again")
            time.sleep(1)


def _run_overdue_sweeps() -> None:
    from custos_base.sweeps import start_overdue

    while True:
        time.sleep(0.25)
        start_overdue()


def _stop_with_parent() -> None:
    """The parent holds our standard input open, so even its `kill -9` ends this."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(3)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_parent, name="custos-parent", daemon=True).start()
    run()
