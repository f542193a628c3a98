"""Who sees a held call, and whose approval counts."""

from collections.abc import Collection
from typing import NamedTuple

from django.db.models import Q

from accounts.models import User
from accounts.names import folded
from approvals.models import Approval, ApprovalQuerySet, Vote
from custos.errors import Forbidden, NotFound


class Assignee(NamedTuple):
    """The one account that a `by: user` call is shown to. It has a type, so that no group can pose as it."""

    username: str


#: Whom a call is shown to: the names of groups, where "" stands for every reviewer, or its assignee.
Audience = frozenset[str | Assignee]
MAX_ID = 2**63 - 1


def audience(group: str, escalate_group: str, escalated: bool, assignee: str = "") -> Audience:
    """Return whom a call is shown to. Escalating adds a group, and the first one can still decide."""
    if assignee:
        return frozenset([Assignee(assignee)])
    return frozenset((group, escalate_group) if escalated else (group,))


def audience_of(approval: Approval) -> Audience:
    return audience(approval.group, approval.escalate_group, approval.escalated, approval.assignee)


def may_decide(user: User) -> bool:
    """Say whether any call is or was the user's to decide: as a reviewer, or because it was assigned."""
    return user.is_active and (user.is_reviewer or Approval.objects.assigned_to(user.username).exists())


def require_decider(user: User) -> None:
    if not may_decide(user):
        raise Forbidden("only reviewers, and users who are asked about their own calls, see held calls")


def groups_of(user: User) -> Audience:
    """Return the audiences that the user belongs to. Any active account can be assigned a call."""
    if not user.is_active:
        return frozenset()
    groups = ("", *user.review_groups.values_list("name", flat=True)) if user.is_reviewer else ()
    return frozenset((Assignee(user.username), *groups))


def shown_to(members: Collection[str | Assignee], path: str = "") -> Q:
    """Return `audience` as a condition on the approval that `path` leads to."""

    def has(**fields: object) -> Q:
        return Q(**{path + name: value for name, value in fields.items()})

    groups = [each for each in members if isinstance(each, str)]
    in_group = has(group__in=groups) | has(escalated=True, escalate_group__in=groups)
    assigned = has(assignee__in=[each.username for each in members if isinstance(each, Assignee)])
    return (has(assignee="") & in_group) | assigned


def visible_to(members: Collection[str | Assignee]) -> ApprovalQuerySet:
    return Approval.objects.filter(shown_to(members))


def access(user: User, approval_id: int, *, lock: bool = False) -> Approval:
    """Load a held call for this user. Someone else's call looks like a missing one."""
    require_decider(user)
    rows = visible_to(groups_of(user))
    rows = rows.locked() if lock else rows.select_related("agent")
    for approval in rows.filter(pk=min(approval_id, MAX_ID)):
        return approval
    raise NotFound("there is no such held call")


def names_of(user: User) -> set[str]:
    """Return the folded values of `user.id` by which a call can mean this account."""
    return {folded(user.username), folded(user.email)} - {""}


def account_named(user_id: str) -> User | None:
    """Find the active account that has this name, or else the only one that has this address."""
    active = User.objects.filter(is_active=True)
    if named := active.filter(folded_name=folded(user_id)).first():
        return named
    addressed = list(active.filter(email__iexact=user_id.strip()).exclude(email="")[:2])
    return addressed[0] if len(addressed) == 1 else None


def conflict_of_interest(user: User, approval: Approval, *, not_owner: bool) -> Forbidden | None:
    """Return the refusal for a reviewer who may deny this call but not approve it."""
    if user.is_named_by(approval.user):
        return Forbidden("this call is made for you, so someone else must approve it", code="own_call")
    if not_owner and user.pk == approval.agent.owner_id:
        return Forbidden("you own this agent, so someone else must approve its call", code="owner")
    return None


def counted(approval: Approval, groups: Audience, *, not_owner: bool) -> list[Vote]:
    """Return the approvals of people who, as things stand now, may give one under these terms."""

    def counts(voter: User) -> bool:
        if Assignee(voter.username) in groups:
            return True
        belongs = voter.is_reviewer and not groups.isdisjoint(groups_of(voter))
        return belongs and not conflict_of_interest(voter, approval, not_owner=not_owner)

    votes = approval.votes.filter(choice="approve", void=False, reviewer__is_active=True)
    by_voter = {vote.reviewer: vote for vote in votes.select_related("reviewer")}
    return [vote for voter, vote in by_voter.items() if voter and counts(voter)]
