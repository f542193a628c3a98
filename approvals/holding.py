"""A call needs approval. The agent API calls these inside its transaction, with the agent's row locked."""

from datetime import timedelta
from typing import NamedTuple

from django.db import connection
from django.utils import timezone
from msgspec.structs import replace

from accounts import sessions
from accounts.models import Agent
from approvals import bounds, grants, payloads
from approvals.models import Approval, decrypt_text
from approvals.preview import MAX_ARGUMENTS, MAX_FIELD, Preview, fields_of
from approvals.signals import needs_attention
from approvals.transitions import TOPIC
from custos.call import Call, Taint
from custos.policy import ApprovalTerms, Policy, Verdict
from custos.protocol.canonical import canonical, salted
from custos_base import encryption
from custos_base.db import query
from custos_base.wakeups import wake

_BACKLOG = """SELECT COUNT(*), COALESCE(SUM(size), 0) FROM approvals_approval
    WHERE agent_id = %s AND status = 'pending' AND expires_at > %s"""
_DENIAL = """SELECT id, encrypted_comment FROM approvals_approval
    WHERE call_fingerprint = %s AND denial_stands LIMIT 1"""


class Screened(NamedTuple):
    verdict: Verdict
    overruled: str | None = None
    grant: int | None = None
    comment: str = ""  # for the answer only


def screen(
    agent: Agent,
    call: Call,
    verdict: Verdict,
    *,
    policy: Policy,
    taint: Taint,
    grantable: bool = True,
    sent: bytes | None = None,
) -> Screened:
    """Answer at once what needs no new card: a call denied before, one under a grant, or a flood.

    `grantable` is false when something other than the policy wants the call held. `sent` is
    `canonical(call.args)`, if the caller has it: for megabytes, making it again would stall the batch.
    """
    if call.session:
        for pk, comment in query(_DENIAL, [_fingerprint(agent, call, verdict, _final_args(verdict, sent))]):
            refusal = _denied(verdict, "a reviewer denied this call earlier in the session")
            return Screened(refusal, "refused_before", comment=decrypt_text(pk, comment))
    if grantable and (grant := grants.use(agent, call, verdict, policy=policy, taint=taint)):
        reason = f"a reviewer allowed such calls (grant {grant})"
        return Screened(replace(verdict, decision="allow", approval=None, reason=reason), "grant", grant)
    now = connection.ops.adapt_datetimefield_value(timezone.now())
    [(count, size)] = query(_BACKLOG, [agent.pk, now])
    if count >= bounds.MAX_PENDING:
        excess = f"{bounds.MAX_PENDING} calls"
    elif size >= bounds.MAX_PENDING_BYTES:
        excess = f"{bounds.MAX_PENDING_BYTES // 2**20} MiB of arguments"
    else:
        return Screened(verdict)
    reason = f"too many pending calls: this agent already has {excess} waiting for review"
    return Screened(_denied(verdict, reason), "flood")


def hold(
    agent: Agent,
    call: Call,
    verdict: Verdict,
    *,
    policy: Policy,
    taint: Taint,
    trace_id: str,
    key_id: int | None,
    definition_diff: str = "",
    sent: bytes | None = None,
) -> Approval:
    """Make the card. Nothing is recorded here: the caller's decision is the record."""
    assert call.id is not None
    terms, now, args = verdict.approval or ApprovalTerms(), timezone.now(), _final_args(verdict, sent)
    approval = Approval(
        agent_id=agent.pk,
        call_id=call.id,
        trace_id=trace_id,
        key_id=key_id,
        session=call.session or "",
        server=call.server or "",
        tool=verdict.tool,
        args_hash=salted(encryption.salt_for(agent.name, call.id), args),
        size=len(args),
        policy=policy.id,
        policy_hash=policy.hash,
        rule=verdict.rule,
        reason=verdict.reason,
        risk=verdict.risk,
        taint=taint,
        group=terms.group or "",
        quorum=terms.quorum,
        not_owner=terms.not_owner,
        created_at=now,
        expires_at=now + timedelta(seconds=terms.timeout),
        call_fingerprint=_fingerprint(agent, call, verdict, args) if call.session else "",
    )
    approval.escalate_by(terms, now)
    approval.save(force_insert=True)

    preview = Preview(
        fields_of(verdict.args),
        more=max(0, len(verdict.args) - MAX_ARGUMENTS),
        asked_tool=call.tool if verdict.rewritten else "",
        unvouched=verdict.unvouched if taint != "clean" else (),
        sources=sessions.sources(agent, call.session) if call.session and taint != "clean" else [],
        definition_diff=_clipped(definition_diff),
        targets=verdict.targets,
    )
    if terms.remember and not definition_diff:
        preview.grant_scopes = grants.scopes_offered(call, verdict, taint)
        preview.grant_seconds, preview.grant_uses = terms.remember.max_seconds, terms.remember.max_uses
    held = payloads.Held(call, verdict.args if verdict.rewritten else None)
    payloads.store(approval, held, verdict, preview, new=True)
    needs_attention.send(Approval, approval=approval, reason="held")
    wake(TOPIC, [approval.pk])
    return approval


def _final_args(verdict: Verdict, sent: bytes | None) -> bytes:
    return canonical(verdict.args) if sent is None or verdict.rewritten else sent


def _fingerprint(agent: Agent, call: Call, verdict: Verdict, args: bytes) -> str:
    return encryption.blind(canonical(["denial", agent.pk, call.session, call.server, verdict.tool]) + args)


def _denied(verdict: Verdict, reason: str) -> Verdict:
    return replace(verdict, decision="deny", approval=None, reason=reason)


def _clipped(diff: str) -> str:
    extra = len(diff) - MAX_FIELD
    return (
        diff
        if extra <= 0
        else f"{diff[:MAX_FIELD]}\n… {extra:,} more characters, which an admin sees under Tools"
    )
