"""Records as CSV that a spreadsheet shows as text."""

import csv
import io
import re
from operator import attrgetter
from typing import Any

import msgspec

from custos.text import one_line
from ledger.entries import Entry
from ledger.store import Stored

#: Each column after `seq`, and where a record holds it.
COLUMNS = {
    "time": "ts",
    "type": "type",
    "agent": "actor.id",
    "call_id": "call_id",
    "tool": "tool",
    "decision": "decision",
    "effect": "enforcement.effect",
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
}
# Without the byte order mark, Excel garbles other scripts.
HEADER = (",".join(["seq", *COLUMNS]) + "\r\n").encode("utf-8-sig")

# Where a spreadsheet could start a formula: after a semicolon, which some split on. One is put before
# each cell, to stand for its start.
_FORMULA = re.compile(r""";(?=[\s"]*[=+\-@＝＋－＠])""")
_PLAIN = bytes(c for c in range(32, 127) if c not in b'",;')
_FORMULA_IN_PLAIN_ROW = re.compile(r",[ =+\-@]")


def _shape(name: str, paths: list[str]) -> Any:
    """A type that reads only these paths of a record, which is several times faster than reading it all."""
    fields: dict[str, tuple[str, Any, Any]] = {}
    for key in (path.partition(".")[0] for path in paths):
        if inner := [path.removeprefix(f"{key}.") for path in paths if path.startswith(f"{key}.")]:
            kind = _shape(key, inner)
            fields[key] = (key, kind, kind())
        else:
            fields[key] = (key, str | None, None)
    return msgspec.defstruct(name, list(fields.values()), frozen=True, gc=False)


_decode = msgspec.json.Decoder(_shape("Row", list(COLUMNS.values()))).decode
_read = attrgetter(*COLUMNS.values())


def rows(batch: list[Stored]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    for seq, line in batch:
        cells = _cells(seq, line)
        row = ",".join(cells)
        # Nearly every row has nothing to quote or spell out: its only unusual bytes are the separators.
        if len(row.encode().translate(None, _PLAIN)) == len(COLUMNS) and not _FORMULA_IN_PLAIN_ROW.search(
            row
        ):
            text.write(row + "\r\n")
        elif (whole := ";".join(cells)).isascii() and whole.isprintable() and not _FORMULA.search(whole):
            writer.writerow(cells)
        else:
            writer.writerow(_FORMULA.sub(";'", ";" + one_line(cell))[1:] for cell in cells)
    return text.getvalue().encode()


def _cells(seq: int, line: bytes) -> list[str]:
    try:
        cells = [value or "" for value in _read(_decode(line))]
    except (ValueError, RecursionError):  # A damaged record shows what it still holds.
        entry = Entry.of((seq, line))
        cells = [entry.at(*path.split(".")) for path in COLUMNS.values()]
    time, kind, *rest = cells
    return [str(seq), time, kind or "decision", *rest]
