"""The reviewers' JSON API, for a user's token."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import msgspec
from django.core.exceptions import RequestDataTooBig
from django.db.models.functions import Length
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt

from accounts.access import user_for_token
from accounts.models import User
from approvals import actions, payloads, plain_text, voters
from approvals.grants import GrantRequest
from approvals.models import Approval, ArgsViewed
from custos.errors import Conflict, InvalidInput, RequestFailed, TooLarge
from custos.protocol import strictjson
from custos_base.db import write

PAGE, MAX_PAGE = 100, 1000
MAX_PAGE_BYTES = 20 * 2**20


class Ballot(msgspec.Struct, forbid_unknown_fields=True):
    vote: actions.Choice
    comment: str | None = None
    args: dict[str, Any] | None = None
    args_hash: str | None = None
    remember: GrantRequest | None = None


def json_response(value: Any, status: int = 200) -> HttpResponse:
    return HttpResponse(msgspec.json.encode(value), content_type="application/json", status=status)


def json_errors(view: Callable[..., Any]) -> Callable[..., HttpResponse]:
    """Answer a refusal in JSON, and so too whatever `view` returns that is not yet a response."""

    @wraps(view)
    def answer(request: HttpRequest, **kwargs: Any) -> HttpResponse:
        try:
            value = view(request, **kwargs)
            return value if isinstance(value, HttpResponse) else json_response(value)
        except RequestDataTooBig:
            return json_response(TooLarge("arguments are limited to 16 MiB").body(), 413)
        except RequestFailed as error:
            return json_response(error.body(), error.status)

    return answer


def whole_number(request: HttpRequest, name: str, default: int, *, least: int = 0, most: int) -> int:
    text = request.GET.get(name) or str(default)
    if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
        raise InvalidInput(f"{name} must be a whole number from {least} to {most}")
    return int(text)


def _user(request: HttpRequest, method: str) -> User:
    user = user_for_token(request)
    if request.method != method:
        raise RequestFailed(f"use {method} here", code="method_not_allowed", status=405)
    voters.require_decider(user)
    return user


@csrf_exempt
@json_errors
def pending(request: HttpRequest) -> dict[str, Any]:
    """List the waiting calls, oldest first. A page of large calls ends early."""
    user = _user(request, "GET")
    waiting = voters.visible_to(voters.groups_of(user)).waiting().order_by("pk")
    limit = whole_number(request, "limit", PAGE, least=1, most=MAX_PAGE)
    after = whole_number(request, "after", 0, most=voters.MAX_ID)
    with_text = whole_number(request, "text", 0, most=1)
    sizes = list(waiting.filter(pk__gt=after).values_list("pk", Length("payload__call"))[: limit + 1])
    ids: list[int] = []
    total = 0
    for pk, size in sizes[:limit]:
        total += size or 0
        if ids and total > MAX_PAGE_BYTES:
            break
        ids.append(pk)
    rows = waiting.filter(pk__in=ids).select_related("agent").prefetch_related("votes")
    page = payloads.with_part(rows, "call")
    if seen := [
        ArgsViewed(approval=each, reviewer=user, args_hash=each.args_hash) for each, _ in page if each.edited
    ]:
        with write():
            ArgsViewed.objects.bulk_create(seen, ignore_conflicts=True)
    more = len(sizes) > len(ids)
    return {
        "items": [_item(*each) | ({"text": _text(*each)} if with_text else {}) for each in page],
        "next": f"{request.path}?after={ids[-1]}&limit={limit}{'&text=1' * with_text}" if more else None,
    }


@csrf_exempt
@json_errors
def votes(request: HttpRequest, approval_id: int) -> dict[str, Any]:
    user = _user(request, "POST")
    try:
        ballot = msgspec.convert(strictjson.loads(request.body, max_depth=strictjson.MAX_DEPTH + 1), Ballot)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"not a vote: {error}") from None
    approval = actions.cast_vote(
        approval_id,
        ballot.vote,
        by=user,
        comment=ballot.comment or "",
        args_hash=ballot.args_hash,
        args=ballot.args,
        remember=ballot.remember,
    )
    return _summary(approval)


def _item(approval: Approval, encrypted: bytes | None) -> dict[str, Any]:
    try:
        call = payloads.open_unparsed(approval.pk, encrypted)
    except payloads.Damaged:
        return {**_summary(approval), "args": None, "context": None}
    return {**_summary(approval), "args": call.args, "context": call.context}


def _text(approval: Approval, encrypted: bytes | None) -> str | None:
    try:
        return plain_text.card(approval, payloads.open_held(approval.pk, encrypted))
    except Conflict:  # It is damaged, or has just been settled or edited.
        return None


def _summary(approval: Approval) -> dict[str, Any]:
    plain = "call_id trace_id status tool args_hash edited policy policy_hash rule reason risk taint"
    optional = ("session", "server", "group", "user", "assignee")
    terms = "quorum not_owner escalated created_at expires_at"
    return {
        "id": approval.pk,
        "agent": approval.agent.name,
        **{name: getattr(approval, name) for name in f"{plain} {terms}".split()},
        **{name: getattr(approval, name) or None for name in optional},
        "approved_by": [vote.name for vote in approval.standing_votes if vote.choice == "approve"],
    }
