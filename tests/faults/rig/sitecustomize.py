"""Loaded into every process of an installation under test, through PYTHONPATH.

It holds what can't be done from outside: failing SQLite's commits, and showing that a worker is at work.
"""

import os
import random
import select
import sqlite3
import time
from pathlib import Path

# libfaketime 0.9.10 answers EINVAL to the absolute monotonic deadline that `time.sleep` passes.
# It is replaced before any library can import it by name.
time.sleep = lambda seconds: select.select([], [], [], seconds) and None

from celery import signals  # noqa: E402
from django.db.backends.sqlite3.base import DatabaseWrapper  # noqa: E402

CONTROLS = Path(os.environ["FAULT_CONTROLS"])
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


@signals.after_task_publish.connect
def show_beat(**_):
    (CONTROLS / f"sent-{os.getpid()}").touch()


@signals.task_prerun.connect
def show_work(**_):
    (CONTROLS / f"took-{os.getpid()}").touch()
