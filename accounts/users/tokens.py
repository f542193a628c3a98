"""Making and revoking users' personal tokens."""

from collections.abc import Collection
from datetime import timedelta

from django.utils import timezone

from accounts import credentials
from accounts.models import User, UserToken
from accounts.names import clean_name
from accounts.permissions import Actor, change_event, require_role
from accounts.users.actions import locking_users, require_active
from custos.errors import Forbidden, InvalidInput
from custos.evidence.records import timestamp
from custos.text import one_line
from custos_base.db import write
from ledger.recording import record

#: The parts of the API that a token can be limited to.
AREAS = (
    "approvals",
    "agents",
    "pause",
    "policies",
    "tools",
    "destinations",
    "users",
    "groups",
    "ledger",
    "metrics",
)
#: In these, a token can also be limited to one name, as in `policies/office`.
NAMED_AREAS = ("agents", "policies")
MAX_SCOPES = 50
MAX_SCOPE_LENGTH = 300


def issue_user_token(
    user: User,
    *,
    name: str = "token",
    lifetime: timedelta | None = None,
    scopes: Collection[str] = (),
    by: Actor,
) -> str:
    """Make a token, which acts with the roles that its user has when it is used, within any `scopes`.

    A token that is made with another token reaches no further than that one, and ends no later.
    """
    require_role(by, "admin", or_user=user.pk)
    name, scopes = clean_name(name, "A token's name"), _clean_scopes(scopes)
    ends = timezone.now() + lifetime if lifetime else None
    if isinstance(by, User) and (parent := by.token):
        scopes = scopes or parent.scopes
        if not all(map(parent.covers, scopes)):
            raise Forbidden("A token can't make one that reaches further than itself.")
        ends = min(filter(None, [ends, parent.expires_at]), default=None)
    secret = credentials.new_secret(credentials.USER_TOKEN)
    with locking_users(user):
        require_active(user)
        issued_by = "" if by == user else str(by)
        stored = credentials.stored_fields(secret)
        token = user.tokens.create(name=name, expires_at=ends, scopes=scopes, issued_by=issued_by, **stored)
        detail = {"token": token.pk, "expires": ends and timestamp(ends.timestamp()), "scopes": scopes}
        record(change_event("token.issue", by=by, subject=user.username, **detail))
    return secret


def revoke_user_token(token: UserToken, *, by: Actor) -> None:
    require_role(by, "admin", or_user=token.user_id)
    with write():
        if UserToken.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
            record(change_event("token.revoke", by=by, subject=token.user.username, token=token.pk))


def _clean_scopes(scopes: Collection[str]) -> list[str]:
    if len(scopes) > MAX_SCOPES:
        raise InvalidInput(f"A token can have at most {MAX_SCOPES} scopes.")
    for scope in scopes:
        area, _, name = scope.partition("/")
        named = area in NAMED_AREAS and name and len(scope) <= MAX_SCOPE_LENGTH and one_line(name) == name
        if scope not in AREAS and not named:
            raise InvalidInput(
                f"“{one_line(scope[:40])}” is not a scope. "
                f"The scopes are {', '.join(AREAS)}, agents/NAME and policies/ID."
            )
    return sorted(set(scopes))
