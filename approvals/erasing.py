"""What a person who is being erased has written on held calls."""

from django.db.models import F

from accounts.actions import lock_all_agents
from accounts.models import User
from approvals.models import Approval, ArgsViewed, Vote, comments_of
from approvals.transitions import TOPIC
from custos_base.db import write
from custos_base.wakeups import wake

#: Calls to a transaction. Agents' calls wait for it.
BATCH = 50


def erase_comments(user: User) -> None:
    """Their votes stay, as on the ledger. Once this returns, no agent is told one of their comments anew."""
    commented = Vote.objects.filter(reviewer=user, encrypted_comment__isnull=False)
    while pks := list(commented.values_list("approval", flat=True)[:BATCH]):
        with write():
            lock_all_agents()  # A batch under way may have read a comment, and be about to store it.
            approvals = list(Approval.objects.locked().filter(pk__in=pks).order_by("pk"))
            commented.filter(approval__in=pks).update(encrypted_comment=None)
            for approval in approvals:
                _rewrite_comment(approval)
            wake(TOPIC, pks)
    with write():
        ArgsViewed.objects.filter(reviewer=user).delete()


def _rewrite_comment(approval: Approval) -> None:
    if approval.encrypted_comment:
        deciding = (vote for vote in approval.standing_votes if vote.choice == approval.decision)
        approval.comment = comments_of(deciding)
    changes = {"encrypted_comment": approval.encrypted_comment, "revision": F("revision") + 1}
    Approval.objects.filter(pk=approval.pk).update(**changes)
