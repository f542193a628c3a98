"""Votes from the page. Its script shows the answers, so they are JSON."""

from typing import Any

import msgspec
from django.http import HttpRequest
from django.views.decorators.http import require_POST

from accounts.access import role_required, signed_in
from approvals import actions, editing, payloads
from approvals.api import json_errors
from approvals.grants import GrantRequest
from approvals.models import Approval, State
from approvals.views.queue import pending_call
from custos.errors import InvalidInput, RequestFailed

MAX_BULK = 100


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


def _answer(approval: Approval) -> dict[str, Any]:
    note = "" if approval.status == State.PENDING else actions.outcome_of(approval)
    return {"id": approval.pk, "status": approval.status, "note": note}


@require_POST
@role_required("reviewer")
@json_errors
def vote(request: HttpRequest, approval_id: int) -> dict[str, Any]:
    choice, args = _choice(request), None
    if choice == "approve" and "editing" in request.POST:
        args = editing.parse(payloads.held(pending_call(request, approval_id)).args, request.POST.dict())
    approval = actions.cast_vote(
        approval_id,
        choice,
        by=signed_in(request),
        comment=request.POST.get("comment", ""),
        args_hash=request.POST.get("args_hash", ""),
        args=args,
        remember=_grant_request(request) if choice == "approve" else None,
    )
    return _answer(approval)


@require_POST
@role_required("reviewer")
@json_errors
def bulk(request: HttpRequest) -> list[dict[str, Any]]:
    """Each `card` is an id and the hash of its arguments. One that fails doesn't hold back the others."""
    choice, comment = _choice(request), request.POST.get("comment", "")
    cards = [card.partition(" ") for card in request.POST.getlist("card")]
    if not 0 < len(cards) <= MAX_BULK or not all(pk.isdecimal() and len(pk) < 19 for pk, _, _ in cards):
        raise InvalidInput(f"select 1 to {MAX_BULK} cards")
    answers = []
    for pk, _, args_hash in cards:
        try:
            approval = actions.cast_vote(
                int(pk), choice, by=signed_in(request), comment=comment, args_hash=args_hash
            )
            answers.append(_answer(approval))
        except RequestFailed as error:
            answers.append({"id": int(pk), **error.body()})
    return answers
