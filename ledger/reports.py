"""Records for a period or filter, oldest first, as a stream of HTML, JSON or CSV."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from django.template.loader import render_to_string
from django.utils import timezone

from custos.protocol.canonical import sorted_json
from ledger import bootstrap, filters, health, queries, spreadsheet, store
from ledger.entries import Entry
from ledger.models import Head, LedgerKey

#: A browser can't open a table of a million rows. The totals still count every match.
HTML_ROWS = 5000
#: Agents choose the names of tools, so there is no end to them.
MOST_NAMES = 10_000
TOP = 10

Filters = dict[str, Any]


def _batches(wanted: Filters, head: Head) -> Iterator[list[store.Stored]]:
    matches = queries.scan(**wanted, before=head.size, newest_first=False)
    while batch := list(islice(matches, store.SEGMENT)):
        yield batch


def as_json(wanted: Filters) -> Iterator[bytes]:
    """A list of whole records."""
    separator = b"[\n"
    for batch in _batches(wanted, bootstrap.head()):
        yield separator + b",\n".join(sorted_json(queries.parse(*stored)) for stored in batch)
        separator = b",\n"
    yield b"\n]\n" if separator == b",\n" else b"[]\n"


def as_csv(wanted: Filters) -> Iterator[bytes]:
    yield spreadsheet.HEADER
    yield from map(spreadsheet.rows, _batches(wanted, bootstrap.head()))


def as_html(wanted: Filters) -> Iterator[bytes]:
    """One file that needs no server, script or network."""
    head = bootstrap.head()
    listed: list[Entry] = []
    totals: dict[str, Counter[str]] = {name: Counter() for name in ("Events", "Agents", "Tools", "Rules")}
    for lines in _batches(wanted, head):
        batch = list(map(Entry.of, lines))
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
