"""Records for a period or filter, oldest first, as a stream of HTML, JSON or CSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from django.template.loader import render_to_string
from django.utils import timezone

from custos.canonical import sorted_json
from custos.text import one_line
from ledger import filters, founding, health, queries, store
from ledger.entries import Entry
from ledger.models import Head, LedgerKey

#: A browser can't open a table of a million rows. The totals still count every match.
HTML_ROWS = 5000
#: Agents choose the names of tools, so there is no end to them.
MOST_NAMES = 10_000
TOP = 10

COLUMNS = {
    "seq": "seq",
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
_NESTED = {path: path.split(".") for path in COLUMNS.values() if "." in path}
# Where a spreadsheet could start a formula: after a semicolon, which some split on. One is put before
# each cell, to stand for its start.
_FORMULA = re.compile(r""";(?=[\s"]*[=+\-@＝＋－＠])""")

Filters = dict[str, Any]


def _batches(wanted: Filters, head: Head) -> Iterator[list[Entry]]:
    matches = queries.scan(**wanted, before=head.size, newest_first=False)
    while batch := list(map(Entry.of, islice(matches, store.SEGMENT))):
        yield batch


def as_json(wanted: Filters) -> Iterator[bytes]:
    """A list of whole records."""
    separator = b"[\n"
    for batch in _batches(wanted, founding.head()):
        yield separator + b",\n".join(sorted_json(entry.record) for entry in batch)
        separator = b",\n"
    yield b"\n]\n" if separator == b",\n" else b"[]\n"


def as_csv(wanted: Filters) -> Iterator[bytes]:
    yield (",".join(COLUMNS) + "\r\n").encode("utf-8-sig")  # Without the mark, Excel garbles other scripts.
    for batch in _batches(wanted, founding.head()):
        text = io.StringIO()
        csv.writer(text).writerows(_row(entry.record) for entry in batch)
        yield text.getvalue().encode()


def _row(record: dict[str, Any]) -> list[str]:
    record.setdefault("type", "decision")
    for name, (outer, inner) in _NESTED.items():
        if isinstance(parent := record.get(outer), dict):
            record[name] = parent.get(inner)
    cells = ["" if value is None else str(value) for value in map(record.get, COLUMNS.values())]
    whole = ";" + ";".join(cells)
    if whole.isascii() and whole.isprintable() and not _FORMULA.search(whole):
        return cells
    return [_FORMULA.sub(";'", ";" + one_line(cell))[1:] for cell in cells]


def as_html(wanted: Filters) -> Iterator[bytes]:
    """One file that needs no server, script or network."""
    head = founding.head()
    listed: list[Entry] = []
    totals: dict[str, Counter[str]] = {name: Counter() for name in ("Events", "Agents", "Tools", "Rules")}
    for batch in _batches(wanted, head):
        listed += batch[: HTML_ROWS - len(listed)]
        totals["Events"].update(entry.badge[0] for entry in batch)
        decisions = [entry for entry in batch if entry.type == "decision"]
        _count(totals["Agents"], (entry.who for entry in decisions))
        _count(totals["Tools"], (entry.subject for entry in decisions))
        _count(totals["Rules"], (entry.at("policy", "rule") or filters.DEFAULT_RULE for entry in decisions))
        yield b""  # A download that was abandoned ends here.
    context = {
        "made_at": timezone.now(),
        "filters": [(filters.LABELS[name], text) for name, text in filters.spell(wanted).items()],
        "head": head,
        "key": LedgerKey.objects.first(),
        "verification": health.last_verdict(),
        "gaps": [Entry.of(stored) for stored in store.lines_at(health.gap_seqs())],
        "total": totals["Events"].total(),
        "totals": [
            (name, counts.most_common(None if name == "Events" else TOP), len(counts))
            for name, counts in totals.items()
        ],
        "entries": listed,
    }
    yield render_to_string("ledger/report.html", context).encode()


def _count(counts: Counter[str], names: Iterator[str]) -> None:
    counts.update(name if name in counts or len(counts) < MOST_NAMES else "(others)" for name in names)


class Format(NamedTuple):
    write: Callable[[Filters], Iterator[bytes]]
    content_type: str


FORMATS = {
    "html": Format(as_html, "text/html; charset=utf-8"),
    "json": Format(as_json, "application/json"),
    "csv": Format(as_csv, "text/csv; charset=utf-8"),
}
