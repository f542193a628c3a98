"""Writes calls and records as CSV that a spreadsheet shows as text."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from custos.protocol.records import CitedPolicy
from custos.text import one_line
from ledger.calls import SealedCall
from ledger.entries import Entry

#: Each column of the records' CSV, and where a record holds it. `effect` is worked out instead.
RECORD_COLUMNS = {
    "seq": "seq",
    "time": "ts",
    "type": "type",
    "agent": "actor.id",
    "call_id": "call_id",
    "tool": "tool",
    "decision": "decision",
    "effect": "effect",
    "policy": "policy.id",
    "rule": "policy.rule",
    "reason": "policy.reason",
    "overruled": "overruled",
    "action": "action",
    "status": "status",
    "reviewer": "reviewer",
    "vote": "vote",
    "by": "by",
    "subject": "subject",
    "session": "session",
    "trace_id": "trace_id",
    "policy_hash": "policy.hash",
    "record_hash": "record_hash",
    "user": "user",
    "reported_by": "reported_by",
    "grant_given_by": "given_by",
}
CALL_COLUMNS = (
    *("seq", "time", "agent", "user", "call_id", "tool", "decision", "policy", "rule", "reason", "overruled"),
    *("decided_by", "status", "effect", "outcome", "final_tool", "approvers", "rejected_by", "reported_by"),
    *("grant_given_by", "session", "trace_id", "policy_hash", "records"),
)
_PATHS = [path.partition(".")[::2] for path in RECORD_COLUMNS.values()]

# Where a spreadsheet could start a formula: after a semicolon, which some split on. One is put before
# each cell, to stand for its start.
_FORMULA = re.compile(r""";(?=[\s"]*[=+\-@＝＋－＠])""")


def record_values(entry: Entry) -> list[Any]:
    """Returns a record's cells. They are read from the line itself, so a damaged one shows what it holds."""
    held = {"type": "decision", **entry.raw, "effect": entry.effect, "given_by": entry.given_by}
    return [
        (part.get(inner) if isinstance(part := held.get(name), dict) else None) if inner else held.get(name)
        for name, inner in _PATHS
    ]


def call_values(call: SealedCall) -> list[Any]:
    """Returns a call's cells, in the order of `CALL_COLUMNS`."""
    asked, history = call.decision, call.history
    policy = asked.policy if asked else CitedPolicy()
    return [
        *(call.seq, call.first.ts),
        *((asked.actor.id, asked.user, asked.call_id, asked.tool, asked.decision) if asked else [None] * 5),
        *(policy.id, policy.rule, policy.reason, asked and asked.overruled),
        *(call.decided_by, call.status, call.effect, history.outcome, history.tool),
        *(", ".join(history.approvers), history.rejected_by, history.reported_by, call.first.given_by),
        *(asked and asked.session, asked and asked.trace_id, policy.hash),
        " ".join([str(entry.seq) for entry in call.entries]),
    ]


def header(columns: Iterable[str]) -> bytes:
    return (",".join(columns) + "\r\n").encode("utf-8-sig")  # Without the mark, Excel garbles other scripts.


def rows(batch: Iterable[list[Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    for values in batch:
        cells = ["" if value is None else str(value) for value in values]
        if (whole := ";".join(cells)).isascii() and whole.isprintable() and not _FORMULA.search(whole):
            writer.writerow(cells)
        else:
            writer.writerow(_FORMULA.sub(";'", ";" + one_line(cell))[1:] for cell in cells)
    return text.getvalue().encode()
