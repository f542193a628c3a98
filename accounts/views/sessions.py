"""Agents' sessions: which are tainted, by what, and what they did."""

from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from accounts import actions, sessions
from accounts.access import role_required, signed_in
from accounts.models import ROLES, Agent, AgentSession, User
from accounts.views.forms import PAGE_SIZE, reported
from custos.call import TAINTS
from custos.errors import InvalidInput, NotFound
from ledger import queries


@role_required(*ROLES)
@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """Paged by id, not by offset or count, so the millionth session costs what the first does."""
    name, level, key = (request.GET.get(field, "") for field in ("agent", "level", "session"))
    if name and key:
        return redirect(_address(name, key))
    agents = dict(Agent.objects.order_by("name").values_list("name", "pk"))
    rows = AgentSession.objects.order_by("-pk").defer("sources").prefetch_related("agent")
    if name:
        rows = rows.filter(agent_id=agents.get(name, 0))
    if key:  # Naming every agent lets the look-up use the index.
        rows = rows.filter(agent_id__in=agents.values(), key=key)
    if level:
        rows = rows.filter(level=level)
    if level not in ("", "low"):  # Repeats the partial indexes' condition, so that SQLite uses them.
        rows = rows.exclude(level="low")
    if (before := _before(request)) is not None:
        rows = rows.filter(pk__lt=before)
    found = list(rows[: PAGE_SIZE + 1])
    context = {
        "sessions": found[:PAGE_SIZE],
        "older": found[PAGE_SIZE - 1].pk if len(found) > PAGE_SIZE else None,
        "agents": list(agents),
        "levels": TAINTS[1:],
        "filtered": bool(name or level or key or before),
    }
    return render(request, "accounts/sessions.html", context)


@role_required(*ROLES)
@require_safe
def detail(request: HttpRequest) -> HttpResponse:
    user = signed_in(request)
    agent, key = _named(request)
    records = queries.find(agent=agent.name, session=key, before=_before(request), limit=PAGE_SIZE + 1)
    context = {
        "agent": agent,
        "key": key,
        "session": agent.sessions.filter(key=key).first(),
        # A source may quote an argument, such as a page's address, and auditors never see those.
        "sources": sessions.sources(agent, key) if user.is_admin or user.is_reviewer else None,
        "records": _visible_to(user, records[:PAGE_SIZE]),
        "older": records[PAGE_SIZE - 1]["seq"] if len(records) > PAGE_SIZE else None,
    }
    return render(request, "accounts/session.html", context)


@role_required("admin")
@require_POST
def reset(request: HttpRequest) -> HttpResponse:
    agent, key = _named(request)
    with reported(request, "The session is clean again."):
        actions.reset_session(agent, key, seen=request.POST.get("seen"), by=signed_in(request).username)
    return redirect(_address(agent.name, key))


def _visible_to(user: User, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Without access to the ledger, a reviewer does not see the calls held for other groups."""
    if user.has_perm("ledger.view_record"):
        return records
    own = {None, *user.review_groups.values_list("name", flat=True)}
    return [record for record in records if (record.get("approval") or {}).get("group") in own]


def _named(request: HttpRequest) -> tuple[Agent, str]:
    if not (key := request.GET.get("session")):
        raise NotFound("The address names no session.")
    return get_object_or_404(Agent, name=request.GET.get("agent", "")), key


def _address(agent: str, key: str) -> str:
    return f"{reverse('accounts:session')}?{urlencode({'agent': agent, 'session': key})}"


def _before(request: HttpRequest) -> int | None:
    text = request.GET.get("before", "")
    if text and not (text.isdecimal() and len(text) <= 18):
        raise InvalidInput("`before` must be a whole number.")
    return int(text) if text else None
