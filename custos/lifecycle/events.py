"""The records that a call's steps put on the ledger."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from custos.call import Actor, Call, Taint
from custos.evidence.records import new_id, span_id, timestamp
from custos.lifecycle.state import Hold
from custos.policy.facts import BLOCKED, Facts, getter
from custos.protocol import records
from custos.protocol.canonical import canonical, salted
from custos.protocol.requests import Outcome

if TYPE_CHECKING:
    from custos.policy.model import Verdict
    from custos.policy.policy import Policy

MAX_RECORDED = 1000
_NO_POLICY = ("", "", "")


def decision_event(
    call: Call,
    args: bytes,
    verdict: Verdict,
    *,
    policy: Policy | None,
    actor: Actor,
    taint: Taint,
    salt: bytes,
    point: str,
    now: float | None = None,
) -> records.DecisionRecord:
    """Return a call's decision record. `args` are the canonical bytes of what was asked for."""
    engine, policy_id, policy_hash = (policy.engine, policy.id, policy.hash) if policy else _NO_POLICY
    advised = verdict.advised if verdict.decision == "allow" else None
    event = records.DecisionRecord(
        v=1,
        ts=timestamp(now),
        trace_id=call.trace_id or new_id(),
        span_id=span_id(),
        call_id=call.id,
        actor=records.RecordedActor(actor.id, actor.kind, actor.meta),
        server=records.Named(call.server or ""),
        tool=call.tool,
        args_hash=salted(salt, args),
        result_hash=None,
        decision=advised or verdict.decision,
        policy=records.CitedPolicy(engine, policy_id, verdict.rule, verdict.reason, policy_hash),
        latency_ms=0,
        enforcement=records.Enforcement(point, "advisory" if advised else "blocked"),
        risk=verdict.risk,
        taint=taint,
        session=call.session,
        definition=call.definition,
    )
    if verdict.limit:
        event.limit = verdict.limit
    if call.user:
        event.user = call.user.id
    if call.restrict:
        event.restrict = records.RecordedRestriction(call.restrict.decision, call.restrict.reason)
    if verdict.rewritten:
        event.rewritten = records.Rewritten(verdict.tool, salted(salt, canonical(verdict.args)))
    if verdict.decision == "needs_approval" and (terms := verdict.approval):
        by = "user" if terms.by == "user" else UNSET
        event.approval = records.RecordedTerms(terms.quorum, terms.group, round(terms.timeout), by)
    return event


def recorded(policy: Policy, verdict: Verdict, facts: Facts) -> dict[str, Any] | None:
    """Return the values that the deciding rule's `record` names, by their paths."""
    rule = policy.rules_by_id.get(verdict.rule)
    values = {".".join(path): getter(path)(facts) for path in (rule.record if rule else ())}
    return {name: _bounded(value) for name, value in values.items() if value not in (None, BLOCKED)} or None


def _bounded(value: Any) -> Any:
    """Cut long text. A list or a mapping becomes its JSON text, so that no caller adds keys to a record."""
    if isinstance(value, int | float):
        return value
    text = value if isinstance(value, str) else canonical(value).decode()
    return text if len(text) <= MAX_RECORDED else text[:MAX_RECORDED] + "…"


def approval_event(hold: Hold, action: str, now: float, **fields: Any) -> records.ApprovalRecord:
    """Return the record of a step that has left `hold` as it is."""
    return records.ApprovalRecord(
        v=1,
        ts=timestamp(now),
        trace_id=hold.trace_id,
        span_id=span_id(),
        actor=records.Named(hold.agent),
        call_id=hold.call_id,
        action=action,
        status=hold.status,
        tool=hold.tool,
        args_hash=hold.args_hash,
        **fields,
    )


def outcome_event(
    outcome: Outcome, *, actor_id: str, call_id: str, trace_id: str, salt: bytes, now: float | None = None
) -> records.OutcomeRecord:
    return records.OutcomeRecord(
        v=1,
        ts=timestamp(now),
        trace_id=trace_id,
        span_id=span_id(),
        actor=records.Named(actor_id),
        call_id=call_id,
        status=outcome.status,
        result_hash=salted(salt, outcome.result_hash.encode()) if outcome.result_hash else None,
        latency_ms=round(outcome.latency_ms or 0),
        leg=outcome.leg,
    )


def taint_event(
    agent: str, session: str, level: Taint, source_hash: str, trace_id: str | None, now: float
) -> records.TaintRecord:
    return records.TaintRecord(
        v=1,
        ts=timestamp(now),
        trace_id=trace_id or new_id(),
        span_id=span_id(),
        actor=records.Named(agent),
        session=session,
        level=level,
        source_hash=source_hash,
    )
