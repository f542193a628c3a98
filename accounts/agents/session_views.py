"""Agents' sessions: which are tainted, by what, and what they did."""

from typing import Any
from urllib.parse import urlencode

from django.contrib.auth.decorators import login_required
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from accounts import actions, sessions
from accounts.access import signed_in
from accounts.models import Agent, AgentSession, User
from accounts.views.forms import PAGE_SIZE, reported
from custos.call import TAINTS
from custos.errors import InvalidInput, NotFound
from ledger import queries


@login_required
@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """Paged by id, not by offset or count, so the millionth session costs what the first does."""
    name, level, key = (request.GET.get(field, "") for field in ("agent", "level", "session"))
    if name and key:
        return redirect(_address(name, key))
    agents = dict(_agents_of(signed_in(request)).order_by("name").values_list("name", "pk"))
    rows = AgentSession.objects.order_by("-pk").defer("sources").prefetch_related("agent")
    if name:
        rows = rows.filter(agent_id=agents.get(name, 0))
    if not signed_in(request).roles:
        rows = rows.filter(agent_id__in=agents.values())
    if key:  # Naming every agent lets the look-up use the index.
        rows = rows.filter(agent_id__in=agents.values(), key__in={key, key.strip()})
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


@login_required
@require_safe
def detail(request: HttpRequest) -> HttpResponse:
    user = signed_in(request)
    agent, key = _named(request)
    records = queries.find(agent=agent.name, session=key, before=_before(request), limit=PAGE_SIZE + 1)
    session, owns = sessions.find(agent, key), agent.owner_id == user.pk
    if not (session or records or _before(request)):
        return _unknown(request, agent, key)
    context = {
        "agent": agent,
        "key": key,
        "session": session,
        "may_reset": user.is_admin or owns,
        # A source may quote an argument, such as a page's address, and auditors never see those.
        "sources": sessions.sources(agent, key) if user.is_admin or user.is_reviewer or owns else None,
        "records": records[:PAGE_SIZE] if owns else _visible_to(user, records[:PAGE_SIZE]),
        "older": records[PAGE_SIZE - 1]["seq"] if len(records) > PAGE_SIZE else None,
    }
    return render(request, "accounts/session.html", context)


@login_required
@require_POST
def reset(request: HttpRequest) -> HttpResponse:
    agent, key = _named(request)
    with reported(request, "The session is clean again."):
        actions.reset_session(agent, key, seen=request.POST.get("seen"), by=signed_in(request))
        # Its own page may not know it for a second or two, until the reset has been sealed.
        return redirect(f"{reverse('accounts:sessions')}?{urlencode({'agent': agent.name})}")
    return redirect(_address(agent.name, key))


def _unknown(request: HttpRequest, agent: Agent, key: str) -> HttpResponse:
    """Say that nothing is known, which is not the same as clean, and offer the id without stray spaces."""
    bare = key.strip()
    known = bare not in ("", key) and (
        sessions.find(agent, bare) or queries.find(agent=agent.name, session=bare, limit=1)
    )
    context = {"agent": agent, "key": key, "similar": known and _address(agent.name, bare)}
    return render(request, "accounts/session_unknown.html", context, status=404)


def _agents_of(user: User) -> QuerySet[Agent]:
    """The agents whose sessions a user may see: all with any role, and without one their own."""
    if user.roles:
        return Agent.objects.all()
    if not user.agents.exists():
        raise PermissionDenied
    return user.agents.all()


def _visible_to(user: User, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Without access to the ledger, a reviewer does not see the calls held for other groups."""
    if user.has_perm("ledger.view_record"):
        return records
    own = {None, *user.review_groups.values_list("name", flat=True)}
    return [record for record in records if (record.get("approval") or {}).get("group") in own]


def _named(request: HttpRequest) -> tuple[Agent, str]:
    agents = _agents_of(signed_in(request))
    if not (key := request.GET.get("session")):
        raise NotFound("The address names no session.")
    return get_object_or_404(agents, name=request.GET.get("agent", "")), key


def _address(agent: str, key: str) -> str:
    return f"{reverse('accounts:session')}?{urlencode({'agent': agent, 'session': key})}"


def _before(request: HttpRequest) -> int | None:
    text = request.GET.get("before", "")
    if text and not (text.isdecimal() and len(text) <= 18):
        raise InvalidInput("`before` must be a whole number.")
    return int(text) if text else None
