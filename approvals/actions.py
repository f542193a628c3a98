"""What reviewers do. The page, the API and the tests all come through here."""

from typing import Any, Literal

from accounts.models import User
from approvals import bounds, cards, edits, grants, history, judging, payloads, transitions, voters
from approvals.models import Approval, ArgsViewed, PrunedDenial, State, Vote, comments_of, encrypt_text
from custos.errors import Conflict, InvalidInput
from custos.evidence.records import admin_event
from custos.lifecycle.holds import decided_by
from custos.protocol.answers import APPROVED_EDITED
from custos.protocol.canonical import canonical
from custos_base import stored_hashes
from custos_base.db import write
from ledger.recording import record
from policies import counters

Choice = Literal["approve", "deny"]


def cast_vote(
    approval_id: int,
    vote: Choice,
    *,
    by: User,
    comment: str = "",
    args_hash: str | None = None,
    args: dict[str, Any] | None = None,
    remember: grants.GrantRequest | None = None,
) -> Approval:
    """Approve or deny. `args_hash` names the arguments that the reviewer saw; `args` replaces them."""
    comment = comment.strip()
    if len(comment) > bounds.MAX_COMMENT or "\0" in comment:
        raise InvalidInput(f"a comment is text of at most {bounds.MAX_COMMENT:,} characters")
    if vote == "deny" and remember:
        raise InvalidInput("only an approval can remember a call")
    asked = None
    if vote == "approve" and (early := voters.access(by, approval_id)).status == State.PENDING:
        cards.require_intact(early)
        asked = None if args is None else edits.ask(early, args)

    with write():
        if vote == "approve" and args is not None:
            judging.lock_counters(early.agent_id)
        approval = voters.access(by, approval_id, lock=True)
        transitions.expire_if_due(approval)
        if approval.status == State.PENDING:
            require_unchanged(approval, args_hash)
            if vote == "deny":
                if args is not None and approval.hash_of(canonical(args)) != approval.args_hash:
                    raise InvalidInput("only an approval can edit a call, and these are not its arguments")
                _deny(approval, by, comment)
                return approval
            _require_impartial(approval, by)
            if args is not None:
                passed = passed_limits(approval)
                edits.apply(approval, args, asked, by=by)
                if passed_limits(approval) - passed:  # Nobody approves passing a limit before seeing that.
                    return approval
            elif args_hash is None:
                _require_viewed(approval, by)
            _approve(approval, by, comment)
            if remember:
                grants.give(approval, remember, by=by)
            return approval
    raise too_late(approval)


def passed_limits(approval: Approval) -> set[str]:
    """Return the ids of the limits that an open call was found not to fit in."""
    return {share.limit for share in counters.now().held_by(str(approval.pk)) if share.over}


def too_late(approval: Approval) -> Conflict:
    outcome = history.outcome_of(approval)
    return Conflict(f"too late, and your vote was not counted: {outcome}", code="resolved")


def require_unchanged(approval: Approval, args_hash: str | None) -> None:
    if args_hash is not None and args_hash != approval.args_hash:
        raise Conflict("the arguments have been edited since you saw them: look again", code="edited")


def _require_impartial(approval: Approval, by: User) -> None:
    refusal = voters.conflict_of_interest(by, approval, not_owner=approval.not_owner)
    if refusal and not approval.assignee:
        raise refusal


def _require_viewed(approval: Approval, by: User) -> None:
    viewed = ArgsViewed.objects.filter(approval=approval, reviewer=by, args_hash=approval.args_hash)
    if approval.edited and not viewed.exists():
        raise Conflict("the arguments have been edited: list the call again before approving", code="edited")


def _deny(approval: Approval, by: User, comment: str) -> None:
    transitions.decide(approval, State.REJECTED, "deny", _ending(approval, False), comment)
    approval.denial_stands = bool(approval.call_fingerprint)
    if approval.denial_stands:
        approval.encrypted_summary = encrypt_text(approval.pk, _summary(approval))
    _record_vote(approval, _vote(approval, "deny", by, comment))


def _summary(approval: Approval) -> str:
    """Return the start of the call's arguments, with room for several of them."""
    try:
        fields = payloads.preview(approval).fields
    except payloads.Damaged:
        return ""
    room = bounds.MAX_SUMMARY // min(len(fields) or 1, 4)
    text = ", ".join(f"{each.name}: {each.text[:room]}{'…' * (len(each.text) > room)}" for each in fields)
    text = " ".join(text.split())
    return text[: bounds.MAX_SUMMARY] + "…" * (len(text) > bounds.MAX_SUMMARY)


def _approve(approval: Approval, by: User, comment: str) -> None:
    vote = _vote(approval, "approve", by, comment)
    standing = approval.votes.filter(void=False)
    if standing.filter(reviewer=by).count() > 1:
        raise Conflict("you have already approved this call; it waits for someone else", code="already_voted")
    counted = voters.counted(approval, voters.audience_of(approval), not_owner=approval.not_owner)
    # An edit may have moved the call beyond its editor, and an earlier voter may have left the group.
    standing.exclude(pk__in=[each.pk for each in counted]).update(void=True)
    if len(counted) >= approval.quorum:
        ending = APPROVED_EDITED if approval.edited else _ending(approval, True)
        transitions.decide(approval, State.APPROVED, "approve", ending, comments_of(counted))
    if vote in counted:
        _record_vote(approval, vote)


def _ending(approval: Approval, approved: bool) -> str:
    return decided_by("user" if approval.assignee else "reviewer", approved)


def _vote(approval: Approval, choice: Choice, by: User, comment: str) -> Vote:
    encrypted = encrypt_text(approval.pk, comment)
    return approval.votes.create(reviewer=by, name=by.username, choice=choice, encrypted_comment=encrypted)


def _record_vote(approval: Approval, vote: Vote) -> None:
    comment_hash = approval.hash_of(vote.comment.encode()) if vote.encrypted_comment else None
    transitions.take(
        approval,
        "vote",
        reviewer=vote.name,
        vote=vote.choice,
        comment_hash=comment_hash,
        quorum=approval.quorum,
    )


def lift_denial(approval_id: int, *, by: User) -> None:
    """Let the session ask for this call again."""
    with write():
        approval = voters.access(by, approval_id)
        forms = stored_hashes.forms(stored_hashes.reveal(approval.call_fingerprint))
        twins = Approval.objects.filter(call_fingerprint__in=forms, denial_stands=True)
        if not twins.update(denial_stands=False, encrypted_summary=None):
            raise Conflict("This denial has already been lifted.")
        PrunedDenial.objects.filter(pk__in=map(PrunedDenial.digest_of, forms)).delete()
        about = {"agent": approval.agent.name, "call_id": approval.call_id, "tool": approval.tool}
        record(admin_event("denial.lift", by=by.username, subject=approval.agent.name, **about))
