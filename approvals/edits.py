"""Edit and approve. The edited call is judged afresh, and its terms can only tighten."""

from typing import Any

from django.utils import timezone
from msgspec.structs import replace

from accounts.models import User
from approvals import history, judging, layout, payloads, transitions
from approvals.models import Approval, HistoryEntry
from approvals.preview import MAX_ARGUMENTS, MIN_FIELD, Edit, fields_of
from approvals.signals import needs_attention
from custos.call import MAX_ARGS_BYTES, Call
from custos.errors import Conflict, Forbidden, TooLarge
from custos.policy import ApprovalTerms
from custos.protocol.canonical import canonical
from policies import store

#: A card shows so many of the latest edits, and so many of the values that each changed.
MAX_EDITS, MAX_CHANGES = 5, 20


def edited_call(approval: Approval, args: dict[str, Any]) -> Call:
    """The call as if the agent had made it with `args`. Nobody has vouched for the values that changed."""
    call = payloads.held(approval).call
    vouched = [name for name in call.vouched if name in args and args[name] == call.args.get(name)]
    return replace(call, args=args, vouched=vouched)


def ask(approval: Approval, args: dict[str, Any]) -> judging.Asked | None:
    policy = store.current(approval.agent.policy)
    if policy is None or policy.engine == "native":
        return None
    try:
        return judging.ask(approval, edited_call(approval, args), policy)
    except Conflict:  # It has just been settled or edited, which the vote finds out under its lock.
        return None


def apply(approval: Approval, args: dict[str, Any], asked: judging.Asked | None, *, by: User) -> None:
    """Put `args` on the locked call's card, unless they are there already."""
    data = canonical(args)
    if len(data) > MAX_ARGS_BYTES:
        raise TooLarge("arguments are limited to 16 MiB")
    previous, args_hash = approval.args_hash, approval.hash_of(data)
    if args_hash == previous:
        return
    call = edited_call(approval, args)
    judgement = judging.judge(approval, call, asked)
    if judgement is None:
        raise Forbidden("the agent has no policy to judge the edited call", code="edit_denied")
    verdict = judgement.verdict
    if verdict.decision == "deny":
        raise Forbidden(f"the edited call is denied by {judging.by_rule(verdict)}", code="edit_denied")
    if not judgement.runs(approval.tool, args):
        raise Forbidden(
            "the policy would rewrite the edited call, so it can't run as typed", code="edit_denied"
        )

    terms = verdict.approval if verdict.decision == "needs_approval" else None
    if terms and terms.by == "user" and not approval.assignee:
        raise Forbidden("the edited call would be for its user to decide", code="edit_denied")

    old_args, shown = payloads.held(approval).args, payloads.preview(approval)
    changes = layout.changes(old_args, args)
    names = list(changes)[:MAX_CHANGES]
    edit = Edit(
        by.username, [layout.change_row(name, *changes[name]) for name in names], len(changes) - len(names)
    )
    preview = replace(
        shown,
        fields=fields_of(args),
        more=max(0, len(args) - MAX_ARGUMENTS),
        unvouched=verdict.unvouched if approval.taint != "clean" else (),
        has_limits=bool(judgement.policy.limits),
        edited_by=by.username,
        effects=payloads.effects_in_words(approval, call, judgement.policy),
        edits=[*shown.edits, edit][-MAX_EDITS:],
        grant_scopes=(),
        no_grant_reason="its arguments were edited",
    )
    listed = ", ".join(name[:MIN_FIELD] for name in names) + f" and {edit.more:,} more" * bool(edit.more)
    history.note(approval, HistoryEntry.Kind.EDIT, name=by.username, detail=listed)
    told = (approval.group, approval.assignee)
    if terms:
        approval.policy, approval.policy_hash = judgement.policy.id, judgement.policy.hash
        approval.rule, approval.reason = verdict.rule, verdict.reason
        preview.rule_allows = payloads.rule_allows(judgement.policy, verdict)
        _tighten(approval, terms)
    approval.args_hash, approval.edited = args_hash, True
    approval.size = max(len(data), approval.size + len(data) - len(canonical(old_args)))
    approval.votes.update(void=True)
    payloads.store(approval, payloads.Held(call), verdict, preview, new=False)
    transitions.take(
        approval, "edit", reviewer=by.username, previous_args_hash=previous, quorum=approval.quorum
    )
    if (approval.group, approval.assignee) != told:
        needs_attention.send(Approval, approval=approval, reason="held")


def _tighten(approval: Approval, terms: ApprovalTerms) -> None:
    approval.quorum = max(approval.quorum, terms.quorum)
    approval.not_owner |= terms.not_owner
    groups = (terms.group, terms.escalate_group or "")
    to_reviewers = approval.assignee and terms.by == "reviewer"
    if to_reviewers or (terms.group and groups != (approval.group, approval.escalate_group)):
        approval.assignee, approval.group = "", terms.group or ""
        approval.escalate_by(terms, timezone.now())
