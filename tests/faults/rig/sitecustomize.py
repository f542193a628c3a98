"""Loaded into every process of an installation under test, through PYTHONPATH.

It holds what can't be done from outside: failing SQLite's commits, dying at an exact step, making calls due
for archiving and pruning, and showing that a worker is at work.
"""

import os
import random
import select
import signal
import sqlite3
import sys
import threading
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

# libfaketime 0.9.10 answers EINVAL to the absolute monotonic deadline that `time.sleep` passes.
# It is replaced before any library can import it by name.
time.sleep = lambda seconds: select.select([], [], [], seconds) and None

from celery import signals  # noqa: E402
from django.conf import settings  # noqa: E402
from django.db.backends.base.base import BaseDatabaseWrapper  # noqa: E402
from django.db.backends.sqlite3.base import DatabaseWrapper  # noqa: E402

CONTROLS = Path(os.environ["FAULT_CONTROLS"])
#: A kill is described by the innermost function in one of these folders.
NAMED = ("ledger", "operations", "commands")
_commit = DatabaseWrapper._commit


def commit_or_fail(database):
    try:
        how, odds = (CONTROLS / "commits").read_text().split()
    except FileNotFoundError:
        return _commit(database)
    if random.random() >= float(odds):
        return _commit(database)
    if how == "saved":
        _commit(database)
    with open(CONTROLS / "commits-failed", "ab") as tally:
        tally.write(b".")
    with database.wrap_database_errors:
        raise sqlite3.OperationalError("disk I/O error")


DatabaseWrapper._commit = commit_or_fail


def step(name):
    """The control `kill` names a source file and a number. That step of the file's work is the last."""
    try:
        source, last = (CONTROLS / "kill").read_text().split()
    except FileNotFoundError:
        return
    stack = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
    if not any(code.co_filename.endswith(source) for code in stack):
        return
    with open(CONTROLS / "steps", "ab", buffering=0) as tally:
        tally.write(b".")
        if tally.tell() != int(last):
            return
    where = next(code.co_name for code in stack if Path(code.co_filename).parent.name in NAMED)
    (CONTROLS / "killed").write_text(f"{os.getpid()} step {last}, {name} in {where}")
    os.kill(os.getpid(), signal.SIGKILL)


def count_steps(owner, name):
    change = getattr(owner, name)

    def counted(*args, **kwargs):
        step(f"before {name}")
        result = change(*args, **kwargs)
        step(f"after {name}")
        return result

    setattr(owner, name, counted)


count_steps(BaseDatabaseWrapper, "commit")
for change in ("fsync", "link", "replace"):
    count_steps(os, change)


@signals.after_task_publish.connect
def show_beat(**_):
    (CONTROLS / f"sent-{os.getpid()}").touch()


@signals.task_prerun.connect
def show_work(**_):
    (CONTROLS / f"took-{os.getpid()}").touch()


def archive_cutoff():
    """Read each time, since a worker may get no task between one setting and the next."""
    days = -90
    with suppress(FileNotFoundError):
        days = int((CONTROLS / "archive-days-ahead").read_text())
    return datetime.now(UTC) + timedelta(days=days)


@signals.task_prerun.connect
def hurry_retention(task, **_):
    """No setting makes today's calls old. These are pruned after three minutes, and archived on request."""
    archiving = sys.modules.get("ledger.archiving")  # An old version has none.
    if not archiving or task.name != "ledger.tasks.verify":  # That one comes each second.
        return
    settings.CUSTOS_ARCHIVE_DAYS = 3 / (24 * 60)
    sweeps = ["decisions.tasks.prune"] * (random.random() < 0.1 and (CONTROLS / "prune").exists())
    if (CONTROLS / "archive-days-ahead").exists():
        assert archiving._cutoff
        archiving._cutoff = archive_cutoff
        sweeps.append("ledger.tasks.archive")
    for name in sweeps:
        threading.Thread(target=task.app.tasks[name].run, daemon=True).start()
