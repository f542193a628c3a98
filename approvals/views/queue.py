"""The queue, one call's page, and the full text of its arguments."""

from typing import Any

import msgspec
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_http_methods, require_safe
from msgspec.structs import replace

from accounts.access import signed_in
from accounts.models import User
from approvals import actions, cards, editing, history, layout, payloads, voters
from approvals.api import json_errors, whole_number
from approvals.filters import Filters, redirect_to_results
from approvals.models import Approval, State
from approvals.preview import Field, as_json, whole_fields
from approvals.views.access import decider_required
from custos.call import RISKS
from custos.errors import TooLarge


def _live(user: User, filters: Filters) -> dict[str, Any]:
    rows = voters.visible_to(voters.groups_of(user))
    matching = filters.waiting(rows)
    shown = cards.render(matching[: cards.PAGE], among=rows)
    return {
        "filters": filters,
        "filters_json": msgspec.json.encode(filters).decode(),
        "my_names": msgspec.json.encode(sorted(voters.names_of(user))).decode(),
        "cards": shown.values(),
        "count": rows.waiting().count() if filters else len(matching),
        "unshown": max(0, len(matching) - cards.PAGE),
    }


@require_http_methods(["GET", "HEAD", "POST"])
@login_required
def queue(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        return redirect_to_results(request)
    context = _live(signed_in(request), Filters.from_address(request))
    return render(request, "approvals/queue.html", context | {"risks": RISKS[1:]})


@require_safe
@decider_required
def detail(request: HttpRequest, approval_id: int) -> HttpResponse:
    """Where notifications lead. Opening it decides nothing."""
    user = signed_in(request)
    approval = voters.access(user, approval_id)
    context: dict[str, Any] = {"approval": approval}
    if approval.current_status == State.PENDING:
        context |= _live(user, Filters(only=approval.pk))
        return render(request, "approvals/one.html", context)
    return render(request, "approvals/settled.html", context | {"outcome": history.outcome_of(approval)})


def _pending_call(request: HttpRequest, approval_id: int) -> Approval:
    """The call, provided that it waits and still has the arguments of the card that asks."""
    approval = voters.access(signed_in(request), approval_id)
    if approval.current_status != State.PENDING:
        raise actions.too_late(approval)
    actions.require_unchanged(approval, request.GET.get("args_hash"))
    return approval


@require_safe
@decider_required
@json_errors
def arguments(request: HttpRequest, approval_id: int) -> HttpResponse:
    """Show the whole call a part at a time: as JSON, or with `text` as text and diffs."""
    approval = _pending_call(request, approval_id)
    held, as_text = payloads.held(approval), "text" in request.GET
    context = {"context": held.call.context} if held.call.context else {}
    if as_text:
        fields = whole_fields(held.args) + [
            replace(each, name=f"({each.name})") for each in whole_fields(context)
        ]
    else:
        fields = [Field("args", as_json(held.args), False)]
        fields += [Field(name, as_json(value), False) for name, value in context.items()]
    parts = layout.parts_of(fields)
    part = whole_number(request, "part", 1, least=1, most=len(parts))
    shown = {"approval": approval, "rows": parts[part - 1], "part": part, "parts": len(parts)}
    return render(request, "approvals/_whole.html", shown | {"as_text": as_text})


@require_safe
@decider_required
@json_errors
def editor(request: HttpRequest, approval_id: int) -> HttpResponse:
    approval = _pending_call(request, approval_id)
    if len(payloads.unparsed(approval).args) > editing.MAX_EDITABLE_BYTES:
        raise TooLarge("these arguments are too large to edit here: deny with a comment, or use the API")
    inputs = editing.inputs(payloads.held(approval).args, whole="whole" in request.GET)
    return render(request, "approvals/_editor.html", {"approval": approval, "inputs": inputs})
