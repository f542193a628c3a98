"""What an agent does with its held call: claim it or cancel it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from django.utils import timezone
from msgspec.structs import replace

from accounts import sessions
from accounts.lookups import all_paused
from accounts.models import Agent, AgentKey
from approvals import bounds, judging, payloads, rollback_check, transitions, voters
from approvals.models import OPEN, Approval, State
from custos.call import Call
from custos.errors import Conflict
from custos.policy import Verdict
from custos_base import encryption
from custos_base.db import write
from policies import store

#: Whether the definition of a call's tool, or of the tool that would run, has changed since it was held.
Redefined = Callable[[Call, str], bool]


class Released(NamedTuple):
    tool: str
    args: dict[str, Any]
    edited: bool
    comment: str
    verdict: Verdict
    call: Call
    trace_id: str
    #: When it was first claimed, which a repeat does not move.
    at: float


def ask(agent: Agent, call_id: str) -> judging.Asked | None:
    """Ask Cedar or OPA about a claim before its transaction begins. Pass the result to `claim`."""
    rows = Approval.objects.select_related("agent")
    approval = rows.filter(agent_id=agent.pk, call_id=call_id, status=State.APPROVED).first()
    policy = store.current(approval.agent.policy) if approval else None
    if approval is None or policy is None or policy.engine == "native":
        return None
    try:
        return judging.ask(approval, payloads.held(approval).call, policy)
    except Conflict:
        return None


def claim(
    agent: Agent,
    call_id: str,
    *,
    claimant: str | None,
    asked: judging.Asked | None = None,
    redefined: Redefined | None = None,
) -> Released:
    """Release an approved call, once. The same claimant may repeat."""
    blinded = encryption.blind(claimant.encode()) if claimant else ""
    with write():
        outcome = _claim(_locked(agent, call_id), blinded, asked, redefined)
    if isinstance(outcome, Conflict):
        raise outcome  # after the block, so that an expiry or a refusal is kept
    return outcome


def cancel(agent: Agent, call_id: str) -> None:
    with write():
        approval = _locked(agent, call_id)
        if approval.status in OPEN:
            transitions.end(approval, State.CANCELLED, "cancelled by the agent", "cancel")
            return
    raise transitions.too_late(approval)


def record_expiry(agent: Agent, call_id: str) -> None:
    """Do now what the worker would, if the call's deadline has passed."""
    with write():
        _locked(agent, call_id)


def _locked(agent: Agent, call_id: str) -> Approval:
    for approval in Approval.objects.locked().filter(agent_id=agent.pk, call_id=call_id):
        transitions.expire_if_due(approval)
        return approval
    raise Conflict("the call was not held for review", code="not_held")


def _claim(
    approval: Approval, claimant: str, asked: judging.Asked | None, redefined: Redefined | None
) -> Released | Conflict:
    repeat = approval.status == State.CLAIMED and claimant and claimant == approval.claimant
    if approval.status != State.APPROVED and not (repeat and approval.expires_at > timezone.now()):
        return transitions.too_late(approval)
    if approval.agent.paused or all_paused():
        return Conflict("the agent is paused, so nothing is released", code="paused")
    if approval.key_id and AgentKey.objects.filter(pk=approval.key_id, revoked_at__isnull=False).exists():
        return (
            transitions.too_late(approval)
            if repeat
            else _refuse(approval, "the key that made it has been revoked")
        )
    if repeat:
        return _released(approval, payloads.held(approval), payloads.verdict(approval))
    try:
        held = payloads.held(approval)
    except payloads.Damaged:
        return _refuse(approval, "its stored arguments are damaged; ask again")

    if rollback_check.suspected():
        why = "the database may be from an older backup, so nothing is released until that is settled"
        return Conflict(why, code="restored")
    if redefined and redefined(held.call, approval.tool):
        return _refuse(approval, "its tool's definition changed after it was held; ask again")
    judgement = judging.judge(approval, held.call, asked)
    if judgement is None:
        return _refuse(approval, "the agent has no policy")
    if objection := _objection(approval, held, judgement):
        return _refuse(approval, objection)
    approval.status, approval.claimant = State.CLAIMED, claimant
    approval.expires_at = timezone.now() + bounds.REPEAT_WINDOW
    transitions.take(approval, "claim")
    payloads.keep_for_repeats(approval, judgement.verdict)
    if judgement.verdict.taints and approval.session:
        source = f"output of {approval.tool}"
        sessions.report(
            approval.agent, approval.session, level="low", source=source, trace_id=approval.trace_id
        )
    return _released(approval, held, judgement.verdict)


def _objection(approval: Approval, held: payloads.Held, judgement: judging.Judgement) -> str:
    verdict = judgement.verdict
    if verdict.decision == "deny":
        return f"it is now refused by {judging.by_rule(verdict)}"
    if not judgement.runs(approval.tool, held.args):
        return "the policy now rewrites it to something that no reviewer saw"
    if verdict.decision == "needs_approval" and (terms := verdict.approval):
        escalated = approval.escalated and terms.escalate_after is not None
        groups = voters.audience(terms.group or "", terms.escalate_group or "", escalated)
        if len(voters.counted(approval, groups, not_owner=terms.not_owner)) < terms.quorum:
            return f"it now needs a stricter approval than it got, under {judging.by_rule(verdict)}"
    return ""


def _refuse(approval: Approval, why: str) -> Conflict:
    transitions.end(approval, State.DENIED, why, "claim")
    return transitions.too_late(approval)


def _released(approval: Approval, held: payloads.Held, verdict: Verdict) -> Released:
    verdict = replace(verdict, tool=approval.tool, args=held.args)
    at = (approval.expires_at - bounds.REPEAT_WINDOW).timestamp()
    return Released(
        approval.tool, held.args, approval.edited, approval.comment, verdict, held.call, approval.trace_id, at
    )
