"""The table that gives roles and review groups by the provider's claims, at each single sign-on."""

import logging

from accounts.models import ROLES, ClaimMapping, ReviewGroup, User
from accounts.names import SINGLE_SIGN_ON
from accounts.permissions import Actor, change_event, require_role
from accounts.signin.claims import Claims
from accounts.users.actions import change_user, is_last_admin, locking_users
from custos.errors import InvalidInput
from ledger.recording import record

logger = logging.getLogger("custos.accounts")


def add_mapping(
    claim: str, value: str, *, role: str = "", group: ReviewGroup | None = None, by: Actor
) -> None:
    require_role(by, "admin")
    if not (role or group) or role not in ("", *ROLES):
        raise InvalidInput("Choose a role, a review group or both.")
    with locking_users():
        row, created = ClaimMapping.objects.get_or_create(claim=claim, value=value, role=role, group=group)
        if created:
            _record("claim.add", row, by)


def delete_mapping(row: ClaimMapping, *, by: Actor) -> None:
    require_role(by, "admin")
    with locking_users():
        if ClaimMapping.objects.filter(pk=row.pk).delete()[0]:
            _record("claim.delete", row, by)


def apply(user: User, claims: Claims) -> None:
    """Give the user what the table now gives, and take away what it gave before and no longer does."""
    if claims.first("_claim_names.groups"):
        logger.warning("the provider left out a user's groups as too many; have it send only assigned groups")
    with locking_users(user):
        rows = [row for row in ClaimMapping.objects.select_related("group") if _matches(row, claims)]
        roles = {row.role for row in rows if row.role}
        groups = {row.group.name for row in rows if row.group}
        before = user.from_claims
        if "admin" in before.get("roles", ()) and "admin" not in roles and is_last_admin(user):
            logger.warning("the last admin keeps the role, although the provider's claims no longer give it")
            roles.add("admin")
        joined = set(user.review_groups.values_list("name", flat=True))
        change_user(
            user,
            roles=set(user.roles).difference(before.get("roles", ())) | roles,
            groups=joined.difference(before.get("groups", ())) | groups,
            by=SINGLE_SIGN_ON,
        )
        user.from_claims = {"roles": sorted(roles), "groups": sorted(groups)}
        user.save(update_fields=["from_claims"])


def _matches(row: ClaimMapping, claims: Claims) -> bool:
    if row.claim == "email":  # People can often type in their own, so only a verified one counts.
        return row.value.encode().lower() == claims.email.encode().lower()
    return row.value in claims.values(row.claim)


def _record(action: str, row: ClaimMapping, by: Actor) -> None:
    gives = {"role": row.role or None, "group": row.group.name if row.group else None}
    record(change_event(action, by=by, subject=row.claim, value=row.value, **gives))
