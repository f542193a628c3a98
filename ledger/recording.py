"""Recording: an event commits with the change that it describes, and a worker seals it later."""

import time

import msgspec

from custos.errors import InvalidInput
from custos.evidence.records import Event
from custos.protocol.records import Record
from custos_base.db import insert

EVENTS_PER_ROW = 256

_encode = msgspec.json.Encoder().encode


def record(*events: Event | Record) -> None:
    """Add events to the caller's transaction. They are sealed in this order."""
    now = time.time()
    groups = [events[start : start + EVENTS_PER_ROW] for start in range(0, len(events), EVENTS_PER_ROW)]
    try:
        rows = [(now, len(group), _encode(group)) for group in groups]
    except UnicodeEncodeError:
        raise InvalidInput("a string holds a lone surrogate", code="lone_surrogate") from None
    insert("ledger_waiting", ("recorded_at", "count", "events"), rows)


def keep_policy(snapshot: dict[str, bytes]) -> None:
    """Keep a policy's files for exports, receipts and pages. They are named by hash, so never change."""
    insert("ledger_policyfile", ("name", "content"), sorted(snapshot.items()), "ON CONFLICT DO NOTHING")
