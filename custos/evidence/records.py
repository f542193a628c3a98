"""Events: ledger records before sealing adds `seq`, `prev_hash`, `record_hash` and `sig`."""

import os
import re
import time
from functools import lru_cache
from typing import Any, Final

from msgspec import to_builtins

from custos.protocol.records import AdminRecord, Record

Event = dict[str, Any]

# `os.urandom` gives up the interpreter, which is costly among threads, so it is drawn from ahead of need.
_drawn: list[str] = []
os.register_at_fork(after_in_child=_drawn.clear)

# It stands where a UUID has its version, and no UUID has this one.
_MARK = "c057"
_has_mark = re.compile(f"[0-9a-f]{{12}}{_MARK}[0-9a-f]{{16}}").fullmatch
#: The start of 2026. An id that has the mark and an earlier time has the mark by chance.
_FIRST_MARKED = 1_767_225_600


def timestamp(at: float | None = None) -> str:
    """UTC with milliseconds, as records carry it."""
    seconds, millis = divmod(int((time.time() if at is None else at) * 1000), 1000)
    return f"{_whole_seconds(seconds)}.{millis:03d}Z"


@lru_cache(maxsize=2)
def _whole_seconds(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def new_id() -> str:
    """32 hex digits: the time, which keeps index writes together, a fixed mark, and 64 random bits."""
    return f"{time.time_ns() // 1_000_000:012x}{_MARK}{_random_digits()}"


def drawn_at(id: str) -> float | None:
    """Return when `new_id` drew an id, or None if somebody chose it."""
    seconds = int(id[:12], 16) / 1000 if _has_mark(id) else 0
    return seconds if seconds >= _FIRST_MARKED else None


def _random_digits() -> str:
    while True:
        try:
            return _drawn.pop()
        except IndexError:
            _drawn.extend(os.urandom(8 * 64).hex(" ", 8).split())


def span_id() -> str:
    return _random_digits()


def as_event(kind: type[Record], **fields: Any) -> Event:
    """Returns a new record of this type, stamped now and in a trace of its own, as an event."""
    return to_builtins(kind(v=1, ts=timestamp(), trace_id=new_id(), span_id=span_id(), **fields))


def admin_event(action: str, *, by: str, subject: str, **detail: Any) -> Event:
    """A change to the installation, such as `policy.publish`. `by` is a user's name or `COMMAND_LINE`."""
    return as_event(AdminRecord, action=action, by=by, subject=subject, detail=detail)


#: Stands for whoever ran a command on the server. No user can have this name.
COMMAND_LINE: Final = "(command line)"
