"""Browsing: the filtered list, a record, and a call's story."""

from itertools import islice
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from custos.errors import InvalidInput, NotFound
from ledger import bootstrap, calls, filters, health, proofs, queries, store
from ledger.entries import Entry
from ledger.views.base import for_auditors, named_call, number

PAGE = 50
#: The filters that are in view before "More filters" is opened.
COMMON = ("agent", "tool", "decision", "type")


@for_auditors
@require_safe
def browse(request: HttpRequest) -> HttpResponse:
    context: dict[str, Any] = {"tab": "records", "health": health.health()}
    try:
        wanted = filters.parse(request.GET)
        before, after, shown = (number(request, name) for name in ("before", "after", "shown"))
    except InvalidInput as error:
        context |= {"error": str(error), **_form(request.GET)}
        return render(request, "ledger/list.html", context, status=400)
    spelt = filters.spell(wanted)
    if "heartbeats" in request.GET:
        spelt["heartbeats"] = "1"
    elif wanted.keys() <= set(filters.TIMES):  # Any other filter leaves them out, or asks for them.
        wanted["heartbeat"], context["without_heartbeats"] = "no", True
    if shown is not None and not queries.find(**wanted, after=shown, limit=1):
        return HttpResponse(status=204)
    context |= {**_form(spelt), **_page(wanted, before, after), "query": urlencode(spelt)}
    context["live"] = "live" in request.GET and before is None and after is None
    return render(request, "ledger/list.html" if shown is None else "ledger/_records.html", context)


def _form(values: Any) -> dict[str, Any]:
    fields = {
        name: {
            "name": name,
            "label": label,
            "value": values.get(name, ""),
            "choices": filters.CHOICES.get(name),
            "is_time": name in filters.TIMES,
        }
        for name, label in filters.LABELS.items()
    }
    common = [fields.pop(name) for name in COMMON]
    return {"common": common, "more": fields.values(), "more_open": any(f["value"] for f in fields.values())}


def _page(wanted: dict[str, Any], before: int | None, after: int | None) -> dict[str, Any]:
    """Pages are named by a record number, so the last costs what the first does and none shifts."""
    backwards = after is None
    found = list(islice(queries.scan(**wanted, before=before, after=after, newest_first=backwards), PAGE + 1))
    entries = [Entry.of(stored) for stored in sorted(found[:PAGE], reverse=True)]
    goes_on = len(found) > PAGE
    return {
        "entries": entries,
        "shown": entries[0].seq if entries else -1,
        "paged": before is not None or after is not None,
        "has_newer": before is not None if backwards else goes_on,
        "has_older": goes_on if backwards else (after or 0) >= 0,
    }


@for_auditors
@require_safe
def record(request: HttpRequest, seq: int) -> HttpResponse:
    head = bootstrap.head()
    if seq >= head.size or not (found := store.lines_at([seq])):
        raise NotFound("The ledger has no such record.")
    context = {
        "entry": Entry.of(found[0]),
        "line": found[0][1].decode(errors="replace"),
        "head": head,
        "fault": proofs.fault_in(found, head),
        "has_next": seq + 1 < head.size,
    }
    return render(request, "ledger/record.html", context)


@for_auditors
@require_safe
def call(request: HttpRequest) -> HttpResponse:
    agent, call_id = named_call(request)
    head = bootstrap.head()
    if not (records := calls.records_of(agent, call_id, before=head.size)):
        raise NotFound("The ledger has no such call. A new one appears within a second, once it is sealed.")
    entries = [Entry.of(stored) for stored in records]
    context = {
        "entries": entries,
        "decision": entries[0],
        "record": entries[0].record,
        "ending": calls.ending(entries[-1]),
        "head": head,
        "fault": proofs.fault_in(records, head),
        "sources": calls.policy_sources(entries[0]),
    }
    return render(request, "ledger/call.html", context)
