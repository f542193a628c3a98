"""The queue, one call's page, and the full text of its arguments."""

from typing import Any

import msgspec
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from accounts.access import role_required, signed_in
from approvals import actions, cards, editing, payloads, voters
from approvals.api import json_errors, whole_number
from approvals.filters import Filters
from approvals.models import Approval, ApprovalQuerySet, State
from approvals.preview import as_json
from custos.call import RISKS
from custos.errors import TooLarge

MAX_CHOICES = 200
CHARACTERS_PER_PAGE = 100_000


def _live(rows: ApprovalQuerySet, filters: Filters) -> dict[str, Any]:
    matching = filters.waiting(rows)
    shown = cards.render(matching[: cards.PAGE], among=rows)
    return {
        "filters": filters,
        "filters_json": msgspec.json.encode(filters).decode(),
        "cards": shown.values(),
        "count": rows.waiting().count() if filters else len(matching),
        "unshown": max(0, len(matching) - cards.PAGE),
    }


@require_safe
@role_required("reviewer")
def queue(request: HttpRequest) -> HttpResponse:
    rows = voters.visible_to(voters.groups_of(signed_in(request)))
    filters = Filters.from_query(request.GET.dict())
    choices = {
        "agents": _choices(rows, "agent__name", filters.agent),
        "tools": _choices(rows, "tool", filters.tool),
        "risks": RISKS[1:],
    }
    return render(request, "approvals/queue.html", _live(rows, filters) | choices)


def _choices(rows: ApprovalQuerySet, field: str, chosen: str) -> list[str]:
    counted = rows.waiting().values(field).annotate(calls=Count("*")).order_by("-calls")
    return sorted({chosen, *(each[field] for each in counted[:MAX_CHOICES])} - {""})


@require_safe
@role_required("reviewer")
def detail(request: HttpRequest, approval_id: int) -> HttpResponse:
    """Where notifications lead. Opening it decides nothing."""
    user = signed_in(request)
    approval = voters.access(user, approval_id)
    context: dict[str, Any] = {"approval": approval}
    if approval.current_status == State.PENDING:
        context |= _live(voters.visible_to(voters.groups_of(user)), Filters(only=approval.pk))
        return render(request, "approvals/one.html", context)
    return render(request, "approvals/settled.html", context | {"outcome": actions.outcome_of(approval)})


def pending_call(request: HttpRequest, approval_id: int) -> Approval:
    """The call, provided that it waits and still has the arguments of the card that asks."""
    approval = voters.access(signed_in(request), approval_id)
    if approval.current_status != State.PENDING:
        raise actions.too_late(approval)
    given = request.POST if request.method == "POST" else request.GET
    actions.require_unchanged(approval, given.get("args_hash"))
    return approval


@require_safe
@role_required("reviewer")
@json_errors
def arguments(request: HttpRequest, approval_id: int) -> HttpResponse:
    """The raw JSON, a part at a time, so that megabytes don't freeze the browser."""
    approval = pending_call(request, approval_id)
    text = as_json(payloads.held(approval).args)
    parts = -(-len(text) // CHARACTERS_PER_PAGE)
    part = whole_number(request, "part", 1, least=1, most=parts)
    shown = text[(part - 1) * CHARACTERS_PER_PAGE : part * CHARACTERS_PER_PAGE]
    context = {"approval": approval, "text": shown, "part": part, "parts": parts}
    return render(request, "approvals/_raw.html", context)


@require_safe
@role_required("reviewer")
@json_errors
def editor(request: HttpRequest, approval_id: int) -> HttpResponse:
    approval = pending_call(request, approval_id)
    if approval.size > editing.MAX_EDITABLE_BYTES:
        raise TooLarge("these arguments are too large to edit here: deny with a comment, or use the API")
    inputs = editing.inputs(payloads.held(approval).args, whole="whole" in request.GET)
    return render(request, "approvals/_editor.html", {"approval": approval, "inputs": inputs})
