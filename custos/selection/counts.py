"""How often each tool was selected. New counts are written a moment later, so that no guard waits."""

import atexit
import logging
import os
import threading
from collections import Counter

from custos.errors import Unavailable
from custos.forks import is_forked, memory_lock
from custos.shared_db import SharedDb
from custos.soon import Soon

_ADD = "INSERT INTO counts VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value"

_soon = Soon()
_unwritten: dict[SharedDb, list[str]] = {}
#: So that a reader does not pass counts that are on their way to the file.
_writing = threading.RLock()


def add(db: SharedDb, tools: list[str]) -> None:
    with memory_lock:
        _unwritten.setdefault(db, []).extend(tools)
        if not (_soon.is_due or is_forked()):
            _soon.do(write_all)
    if not _soon.is_due:  # A forked child may end with no exit handler.
        write_all()


def write_all() -> None:
    """Write this process's new counts. It does not raise, as their calls have been released."""
    with _writing:
        while _unwritten:
            with memory_lock:
                db, tools = _unwritten.popitem()
            try:
                for tool, number in Counter(tools).items():
                    db.all(_ADD, tool, number)
            except Unavailable as error:
                logging.getLogger("custos").warning("the pipeline could not count a selection: %s", error)


def _leave_to_parent() -> None:
    global _writing
    _unwritten.clear()
    _soon.is_due, _writing = False, threading.RLock()


atexit.register(write_all)
os.register_at_fork(after_in_child=_leave_to_parent)
