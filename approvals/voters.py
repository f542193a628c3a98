"""Who sees a held call, and whose approval counts."""

from collections.abc import Collection

from django.db.models import Q

from accounts.models import User
from approvals.models import Approval, ApprovalQuerySet, Vote
from custos.errors import Forbidden, NotFound

#: The groups that a call is shown to. The empty name stands for every reviewer.
Audience = frozenset[str]
MAX_ID = 2**63 - 1


def audience(group: str, escalate_group: str, escalated: bool) -> Audience:
    """Escalating adds a group. The first one can still decide."""
    return frozenset((group, escalate_group) if escalated else (group,))


def audience_of(approval: Approval) -> Audience:
    return audience(approval.group, approval.escalate_group, approval.escalated)


def groups_of(user: User) -> Audience:
    if not (user.is_active and user.is_reviewer):
        raise Forbidden("only reviewers see held calls")
    return frozenset(("", *user.review_groups.values_list("name", flat=True)))


def shown_to(groups: Collection[str], path: str = "") -> Q:
    """`audience`, as a condition on the approval that `path` leads to."""
    escalated = {f"{path}escalated": True, f"{path}escalate_group__in": groups}
    return Q(**{f"{path}group__in": groups}) | Q(**escalated)


def visible_to(groups: Collection[str]) -> ApprovalQuerySet:
    return Approval.objects.filter(shown_to(groups))


def access(user: User, approval_id: int, *, lock: bool = False) -> Approval:
    """Another group's call looks like a missing one."""
    rows = visible_to(groups_of(user))
    rows = rows.locked() if lock else rows.select_related("agent")
    for approval in rows.filter(pk=min(approval_id, MAX_ID)):
        return approval
    raise NotFound("there is no such held call")


def barred_owner(approval: Approval) -> int | None:
    return approval.agent.owner_id if approval.not_owner else None


def counted(approval: Approval, groups: Audience, *, not_owner: bool) -> list[Vote]:
    """The approvals of people who, as things stand now, may give one under these terms."""
    votes = approval.votes.filter(
        choice="approve", void=False, reviewer__is_active=True, reviewer__is_reviewer=True
    )
    if "" not in groups:
        votes = votes.filter(reviewer__review_groups__name__in=groups)
    barred = approval.agent.owner_id if not_owner else None
    return list({vote.reviewer_id: vote for vote in votes if vote.reviewer_id != barred}.values())
