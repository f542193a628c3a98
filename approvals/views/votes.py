"""Votes from the page. Its script shows the answers, so they are JSON."""

from typing import Any

import msgspec
from django.http import HttpRequest
from django.views.decorators.http import require_POST

from accounts.access import signed_in
from accounts.models import User
from approvals import actions, editing, history
from approvals.api import json_errors
from approvals.grants import GrantRequest
from approvals.models import Approval, State
from approvals.views.access import decider_required
from custos.errors import InvalidInput


def _choice(request: HttpRequest) -> actions.Choice:
    match request.POST.get("vote"):
        case "approve":
            return "approve"
        case "deny":
            return "deny"
    raise InvalidInput("a vote is approve or deny")


def _grant_request(request: HttpRequest) -> GrantRequest | None:
    if "remember" not in request.POST:
        return None
    given = {
        name: text for name in GrantRequest.__struct_fields__ if (text := request.POST.get(name, "").strip())
    }
    try:
        return msgspec.convert(given, GrantRequest, strict=False)
    except msgspec.ValidationError:
        raise InvalidInput("a grant needs a length of time, and a whole number of uses or none") from None


@require_POST
@decider_required
@json_errors
def vote(request: HttpRequest, approval_id: int) -> dict[str, Any]:
    choice, args = _choice(request), None
    if choice == "approve" and "editing" in request.POST:
        args = editing.parse(request.POST.dict())
    approval = actions.cast_vote(
        approval_id,
        choice,
        by=signed_in(request),
        comment=request.POST.get("comment", ""),
        args_hash=request.POST.get("args_hash", ""),
        args=args,
        remember=_grant_request(request) if choice == "approve" else None,
    )
    return {"id": approval.pk, "status": approval.status, "note": _result(approval, signed_in(request))}


def _result(approval: Approval, voter: User) -> str:
    if approval.status != State.PENDING:
        return history.outcome_of(approval)
    if not any(each.reviewer_id == voter.pk for each in approval.standing_votes):
        if actions.passed_limits(approval):
            return "Your edit is saved, but it exceeds a limit, so it is not yet approved. Look again."
        return "Your edit is saved. It is now for other reviewers to approve."
    return "Saved. The call still waits for another reviewer."
