"""Writes the matches of a search, oldest first, as a stream of HTML, JSON or CSV."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from django.template.loader import render_to_string
from django.utils import timezone

from custos.protocol.canonical import sorted_json
from custos.protocol.records import DecisionRecord
from ledger import bootstrap, entries, filters, health, queries, spreadsheet, store
from ledger.calls import SealedCall
from ledger.models import LedgerKey
from ledger.search import Item, Search

#: A browser can't open a table of a million rows. The totals still count every match.
HTML_ROWS = 5000
#: Agents choose the names of tools, so there is no end to them.
MOST_NAMES = 10_000
TOP = 10


def as_json(search: Search) -> Iterator[bytes]:
    """Writes a list of whole records, or of calls with the fields of their CSV."""
    separator = b"[\n"
    for seqs in queries.pages(search.rows()):
        if search.view == "records":
            found = [queries.parse(*stored) for stored in store.lines_at(seqs)]
        else:
            found = [dict(zip(spreadsheet.CALL_COLUMNS, _values(c), strict=True)) for c in search.load(seqs)]
        yield separator + b",\n".join(map(sorted_json, found))
        separator = b",\n"
    yield b"\n]\n" if separator == b",\n" else b"[]\n"


def as_csv(search: Search) -> Iterator[bytes]:
    yield spreadsheet.header(
        spreadsheet.CALL_COLUMNS if search.view == "calls" else spreadsheet.RECORD_COLUMNS
    )
    for batch in search.batches():
        yield spreadsheet.rows(map(_values, batch))


def _values(item: Item) -> list[Any]:
    return spreadsheet.call_values(item) if isinstance(item, SealedCall) else spreadsheet.record_values(item)


def as_html(search: Search) -> Iterator[bytes]:
    """Writes one file that needs no server, script or network."""
    listed: list[Item] = []
    totals: dict[str, Counter[str]] = {name: Counter() for name in ("Events", "Agents", "Tools", "Rules")}
    for batch in search.batches():
        listed += batch[: HTML_ROWS - len(listed)]
        totals["Events"].update(item.badge[0] for item in batch)
        records = (item.decision if isinstance(item, SealedCall) else item.record for item in batch)
        decisions = [record for record in records if isinstance(record, DecisionRecord)]
        _count(totals["Agents"], (each.actor.id for each in decisions))
        _count(totals["Tools"], (each.tool for each in decisions))
        _count(totals["Rules"], (each.policy.rule or filters.DEFAULT_RULE for each in decisions))
        yield b""  # A download that was abandoned ends here.
    context = {
        "made_at": timezone.now(),
        "search": search,
        "filters": [(filters.LABELS[name], text) for name, text in filters.spell(search.wanted).items()],
        "origin": bootstrap.head().origin,
        "key": LedgerKey.objects.first(),
        "verification": health.last_verdict(),
        "gaps": entries.load(health.gap_seqs()),
        "total": totals["Events"].total(),
        "totals": [
            (name, counts.most_common(None if name == "Events" else TOP), len(counts))
            for name, counts in totals.items()
        ],
        "items": listed,
    }
    yield render_to_string("ledger/report.html", context).encode()


def _count(counts: Counter[str], names: Iterator[str]) -> None:
    counts.update(name if name in counts or len(counts) < MOST_NAMES else "(others)" for name in names)


class Format(NamedTuple):
    write: Callable[[Search], Iterator[bytes]]
    content_type: str
    default_view: str


FORMATS = {
    "html": Format(as_html, "text/html; charset=utf-8", "calls"),
    "json": Format(as_json, "application/json", "records"),
    "csv": Format(as_csv, "text/csv; charset=utf-8", "calls"),
}
