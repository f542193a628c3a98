"""Events: ledger records before sealing adds `seq`, `prev_hash`, `record_hash` and `sig`."""

import os
import random
import time
from functools import lru_cache
from typing import Any

Event = dict[str, Any]

# For ids that are no secret and decide nothing. `os.urandom` would give up the interpreter for every record.
_random = random.Random()
os.register_at_fork(after_in_child=_random.seed)


def timestamp(at: float | None = None) -> str:
    """UTC with milliseconds, as records carry it."""
    seconds, millis = divmod(int((time.time() if at is None else at) * 1000), 1000)
    return f"{_whole_seconds(seconds)}.{millis:03d}Z"


@lru_cache(maxsize=2)
def _whole_seconds(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def new_id() -> str:
    """32 hex digits: the time, which keeps index writes together, then 80 random bits."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"


def span_id() -> str:
    return _random.randbytes(8).hex()


def new_trace_id() -> str:
    """Shaped like `new_id`."""
    return f"{time.time_ns() // 1_000_000:012x}{_random.randbytes(10).hex()}"


def event(kind: str, *, trace_id: str | None = None, **fields: Any) -> Event:
    """An event of any type but a decision. Fields hold no floats, and keys are ASCII."""
    return {
        "v": 1,
        "type": kind,
        "ts": timestamp(),
        "trace_id": trace_id or new_trace_id(),
        "span_id": span_id(),
        **fields,
    }


def call_event(kind: str, *, actor_id: str, call_id: str, trace_id: str, **fields: Any) -> Event:
    """A later step of a call: an `approval` or its `outcome`."""
    return event(kind, trace_id=trace_id, actor={"id": actor_id}, call_id=call_id, **fields)


def admin_event(action: str, *, by: str, subject: str, **detail: Any) -> Event:
    """A change to the installation, such as `policy.publish`. `by` is a user's name or `COMMAND_LINE`."""
    return event("admin", action=action, by=by, subject=subject, detail=detail)


#: Stands for whoever ran a command on the server. No user can have this name.
COMMAND_LINE = "(command line)"
