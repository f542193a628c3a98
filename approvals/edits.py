"""Edit and approve. The edited call is judged afresh, and its terms can only tighten."""

from typing import Any

from django.utils import timezone
from msgspec.structs import replace

from accounts.models import User
from approvals import judging, payloads, transitions
from approvals.models import Approval
from approvals.preview import MAX_ARGUMENTS, fields_of
from approvals.signals import needs_attention
from custos.call import MAX_ARGS_BYTES, Call
from custos.errors import Conflict, Forbidden, TooLarge
from custos.policy import ApprovalTerms
from custos.protocol.canonical import canonical
from policies import store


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

    preview = replace(
        payloads.preview(approval),
        fields=fields_of(args),
        more=max(0, len(args) - MAX_ARGUMENTS),
        unvouched=verdict.unvouched if approval.taint != "clean" else (),
        edited_by=by.username,
        grant_scopes=(),
    )
    group = approval.group
    if verdict.decision == "needs_approval" and verdict.approval:
        approval.policy, approval.policy_hash = judgement.policy.id, judgement.policy.hash
        approval.rule, approval.reason = verdict.rule, verdict.reason
        _tighten(approval, verdict.approval)
    approval.args_hash, approval.size, approval.edited = args_hash, len(data), True
    approval.votes.update(void=True)
    payloads.store(approval, payloads.Held(call), verdict, preview, new=False)
    transitions.take(
        approval, "edit", reviewer=by.username, previous_args_hash=previous, quorum=approval.quorum
    )
    if approval.group != group:
        needs_attention.send(Approval, approval=approval, reason="held")


def _tighten(approval: Approval, terms: ApprovalTerms) -> None:
    approval.quorum = max(approval.quorum, terms.quorum)
    approval.not_owner |= terms.not_owner
    if terms.group and (terms.group, terms.escalate_group or "") != (approval.group, approval.escalate_group):
        approval.group = terms.group
        approval.escalate_by(terms, timezone.now())
