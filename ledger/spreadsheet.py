"""Writes calls and records as CSV that a spreadsheet shows as text."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from functools import cache
from operator import attrgetter
from typing import Any

from custos.protocol.records import CitedPolicy, Record
from custos.text import one_line
from ledger.calls import SealedCall
from ledger.entries import Entry

#: Each column of the records' CSV, and where a record holds it. `effect` and the giver are worked out.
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
_EMPTY_ROW: dict[str, Any] = dict.fromkeys(RECORD_COLUMNS, "")

# Where a spreadsheet could start a formula: after a semicolon, which some split on. One is put before
# each cell, to stand for its start.
_FORMULA = re.compile(r""";(?=[\s"]*[=+\-@＝＋－＠])""")
_PLAIN = bytes(c for c in range(32, 127) if c not in b'",;')
_FORMULA_IN_PLAIN_ROW = re.compile(r",[ =+\-@]")


def record_values(entry: Entry) -> list[Any]:
    """Returns a record's cells, in the order of `RECORD_COLUMNS`."""
    cells = _EMPTY_ROW.copy()
    kind: Any = type(entry.record)
    if entry.record is None or kind is Record:  # It is damaged or unknown, and shows what it holds.
        cells |= {name: _dig(entry.raw, path) for name, path in RECORD_COLUMNS.items()}
        cells["type"] = cells["type"] or "decision"
    else:
        cells["type"], names, read = _reader(kind)
        cells.update(zip(names, read(entry.record), strict=True))
        cells["record_hash"] = entry.line.rpartition(b'"record_hash":"')[2][:71].decode(errors="replace")
    cells["seq"], cells["effect"], cells["grant_given_by"] = entry.seq, entry.effect, entry.given_by
    return list(cells.values())


@cache
def _reader(kind: Any) -> tuple[str, list[str], Callable[[Any], Any]]:
    """Returns a type of record's name, the columns that it fills, and a function that reads them."""
    held = {
        name: path for name, path in RECORD_COLUMNS.items() if path.split(".")[0] in kind.__struct_fields__
    }
    return kind.__struct_config__.tag or "decision", list(held), attrgetter(*held.values())


def _dig(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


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
        cells = [value if type(value) is str else "" if value is None else str(value) for value in values]
        row = ",".join(cells)
        # Nearly every row has nothing to quote or spell out: its only unusual bytes are the separators.
        plain = len(row.encode().translate(None, _PLAIN)) == len(cells) - 1
        if plain and not _FORMULA_IN_PLAIN_ROW.search(row):
            text.write(row + "\r\n")
        elif (whole := ";".join(cells)).isascii() and whole.isprintable() and not _FORMULA.search(whole):
            writer.writerow(cells)
        else:
            writer.writerow(_FORMULA.sub(";'", ";" + one_line(cell))[1:] for cell in cells)
    return text.getvalue().encode()
