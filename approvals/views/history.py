"""Settled calls, and the decisions that outlast them: grants and remembered denials."""

from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from accounts.access import role_required, signed_in
from accounts.views.forms import reported
from approvals import actions, grants, voters
from approvals.api import whole_number
from approvals.filters import Filters, redirect_to_results
from approvals.models import State
from approvals.views.access import decider_required

PAGE = 50
#: What the history can be narrowed to.
OUTCOMES: dict[str, dict[str, Any]] = {
    "approved": {"decision": "approve"},
    "edited": {"edited": True},
    "escalated": {"escalated": True},
    "rejected": {"status": State.REJECTED},
    "denied": {"status": State.DENIED},
    "expired": {"status__in": (State.EXPIRED, State.PENDING)},
    "cancelled": {"status": State.CANCELLED},
}


def _page(request: HttpRequest, rows: QuerySet[Any]) -> dict[str, Any]:
    before = whole_number(request, "before", voters.MAX_ID, most=voters.MAX_ID)
    found = list(rows.filter(pk__lt=before).order_by("-pk")[: PAGE + 1])
    return {"rows": found[:PAGE], "older": found[PAGE - 1].pk if len(found) > PAGE else None}


@require_http_methods(["GET", "HEAD", "POST"])
@decider_required
def history(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        return redirect_to_results(request)
    filters, outcome = Filters.from_address(request), request.GET.get("outcome", "")
    rows = voters.visible_to(voters.groups_of(signed_in(request)))
    rows = rows.exclude(status=State.PENDING, expires_at__gt=timezone.now()).filter(
        **OUTCOMES.get(outcome, {})
    )
    context = _page(
        request, filters.settled(rows).select_related("agent").prefetch_related("votes", "history")
    )
    return render(
        request, "approvals/history.html", context | {"filters": filters, "outcomes": list(OUTCOMES)}
    )


@require_safe
@decider_required
def denials(request: HttpRequest) -> HttpResponse:
    rows = voters.visible_to(voters.groups_of(signed_in(request))).filter(denial_stands=True)
    rows = rows.select_related("agent").prefetch_related("votes")
    return render(request, "approvals/denials.html", _page(request, rows))


@require_POST
@decider_required
def lift(request: HttpRequest, approval_id: int) -> HttpResponse:
    with reported(request, "The denial is lifted. If the agent asks again, the call is held for review."):
        actions.lift_denial(approval_id, by=signed_in(request))
    return redirect("approvals:denials")


@require_safe
@role_required("reviewer", "admin")
def grant_list(request: HttpRequest) -> HttpResponse:
    user, ended = signed_in(request), "ended" in request.GET
    context = _page(request, grants.visible_to(user).filter(ended_at__isnull=not ended))
    groups = voters.groups_of(user) if user.is_reviewer else frozenset()
    context["rows"] = [
        (grant, bool(voters.audience_of(grant.approval) & groups)) for grant in context["rows"]
    ]
    return render(request, "approvals/grants.html", context | {"ended": ended})


@require_POST
@role_required("reviewer", "admin")
def revoke(request: HttpRequest, grant_id: int) -> HttpResponse:
    with reported(request, "The grant is revoked."):
        grants.revoke(grant_id, by=signed_in(request))
    return redirect("approvals:grants")
