"""The pages for browsing: the filtered list, one record, and one call."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from custos.errors import InvalidInput, NotFound
from ledger import (
    archives,
    bootstrap,
    calls,
    completeness,
    entries,
    filters,
    health,
    policy_sources,
    proofs,
    queries,
    waiting,
)
from ledger.search import Search
from ledger.views.base import for_auditors, named_call

PAGE = 50
#: For each view, the filters that show before "More filters" is opened.
COMMON = {
    "calls": ("agent", "tool", "decision", "reviewer"),
    "records": ("agent", "tool", "decision", "type"),
}
_CALL_DECISIONS = {"allow": "Allowed or approved", "deny": "Denied or rejected", "needs_approval": "Held"}


@for_auditors
@require_safe
def browse(request: HttpRequest) -> HttpResponse:
    try:
        search = Search.parse(request.GET, heartbeats=False)
        before, after, shown = (filters.number(request.GET, name) for name in ("before", "after", "shown"))
    except InvalidInput as error:
        view = "records" if request.GET.get("view") == "records" or request.GET.get("type") else "calls"
        return render(
            request, "ledger/list.html", {"error": str(error), **_form(view, request.GET)}, status=400
        )
    if shown is not None and not _has_news(search, shown):
        return HttpResponse(status=204)
    spelt = filters.spell(search.wanted)
    address = {"view": "records"} if search.view == "records" else {}
    if search.heartbeats and "type" not in spelt:
        address["heartbeats"] = "1"
    # A download is of this very search, whatever has been sealed by the time of the click.
    download = {**spelt, "view": search.view, "heartbeats": int(search.heartbeats), "size": search.size}
    context = {
        **_form(search.view, spelt),
        **_page(search, before, after),
        "search": search,
        "health": health.health(),
        "query": urlencode(address | spelt),
        "download": urlencode(download),
        "live": "live" in request.GET and before is None and after is None,
    }
    return render(request, "ledger/list.html" if shown is None else "ledger/_matches.html", context)


def _has_news(search: Search, shown: int) -> bool:
    """Says whether a list of the first `shown` records may have changed. Any step may change a call's row."""
    rows = search.rows() if search.view == "records" else queries.records(search.size).exclude(call_id=None)
    return queries.above(shown - 1, rows).exists()


def _form(view: str, values: Mapping[str, Any]) -> dict[str, Any]:
    choices = {name: {each: each for each in words} for name, words in filters.CHOICES.items()}
    if view == "calls":
        choices["decision"] = _CALL_DECISIONS
    fields = {
        name: {
            "name": name,
            "label": label,
            "value": values.get(name, ""),
            "choices": choices.get(name),
            "is_time": name in filters.TIMES,
        }
        for name, label in filters.LABELS.items()
        if (view, name) != ("calls", "type")
    }
    common = [fields.pop(name) for name in COMMON[view]]
    more_open = any(field["value"] for field in fields.values())
    return {"tab": view, "common": common, "more": fields.values(), "more_open": more_open}


def _page(search: Search, before: int | None, after: int | None) -> dict[str, Any]:
    """Pages are named by a record number, so the last costs what the first does and none shifts."""
    rows = matches = search.rows()
    paged, backwards = before is not None or after is not None, after is None
    if after is not None:
        rows = queries.above(after, rows)
    found = queries.first(
        rows if before is None else queries.below(before, rows), PAGE + 1, newest_first=backwards
    )
    goes_on = len(found) > PAGE
    return {
        "items": search.load(sorted(found[:PAGE], reverse=True)),
        "count": matches.count() if paged or goes_on else len(found),
        "paged": paged,
        "has_newer": before is not None if backwards else goes_on,
        "has_older": goes_on if backwards else (after or 0) >= 0,
    }


@for_auditors
@require_safe
def record(request: HttpRequest, seq: int) -> HttpResponse:
    head = bootstrap.head()
    if seq >= head.size:
        raise NotFound("The ledger has no such record.")
    [entry] = entries.load([seq])
    if seq < archives.size():
        raise NotFound(f"Record {seq} is no longer in the database. {archives.notice()}")
    context = {
        "entry": entry,
        "line": entry.line.decode(errors="replace"),
        "head": head,
        "fault": proofs.fault_in([entry], head),
        "has_next": seq + 1 < head.size,
    }
    return render(request, "ledger/record.html", context)


@for_auditors
@require_safe
def call(request: HttpRequest) -> HttpResponse:
    agent, call_id = named_call(request)
    unsealed, head = waiting.holds_call(agent, call_id), bootstrap.head()
    found = calls.named(agent, call_id, head.size)
    context = {
        "call": found,
        "record": found.decision,
        "head": head,
        "fault": proofs.fault_in_call(found, head),
        "doubt": "more are waiting to be sealed" if unsealed else completeness.check(found, head).doubt,
        "sources": policy_sources.sources(found.decision) if found.decision else [],
    }
    return render(request, "ledger/call.html", context)
