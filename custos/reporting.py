"""How a verdict is put on the ledger and told to the agent, on the server and in the local gate alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from custos.call import Actor, Call, Taint
from custos.evidence.records import Event, call_event, new_id, span_id, timestamp
from custos.evidence.tokens import issue_token
from custos.protocol.canonical import canonical, salted, sha256
from custos.protocol.requests import Outcome

if TYPE_CHECKING:
    from custos.evidence.signing import Signer
    from custos.policy import Policy, Verdict

Answer = dict[str, Any]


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
) -> Event:
    """`args` are the canonical bytes of what was asked for."""
    event: Event = {
        "v": 1,
        "ts": timestamp(),
        "trace_id": call.trace_id or new_id(),
        "span_id": span_id(),
        "call_id": call.id,
        "actor": {"id": actor.id, "kind": actor.kind, "meta": actor.meta},
        "server": {"id": call.server or ""},
        "tool": call.tool,
        "args_hash": salted(salt, args),
        "result_hash": None,
        "decision": verdict.decision,
        "policy": {
            "engine": policy.engine if policy else "",
            "id": policy.id if policy else "",
            "rule": verdict.rule,
            "reason": verdict.reason,
            "hash": policy.hash if policy else "",
        },
        "latency_ms": 0,
        "enforcement": {"point": point, "effect": "blocked"},
        "risk": verdict.risk,
        "taint": taint,
    }
    if verdict.advised and verdict.decision == "allow":
        event["decision"] = verdict.advised
        event["enforcement"]["effect"] = "advisory"
    if call.session:
        event["session"] = call.session
    if call.definition:
        event["definition"] = call.definition
    if call.restrict:
        event["restrict"] = {"decision": call.restrict.decision, "reason": call.restrict.reason}
    if verdict.rewritten:
        event["rewritten"] = {"tool": verdict.tool, "args_hash": salted(salt, canonical(verdict.args))}
    if verdict.decision == "needs_approval" and (terms := verdict.approval):
        event["approval"] = {"quorum": terms.quorum, "group": terms.group, "timeout_s": round(terms.timeout)}
    return event


def outcome_event(outcome: Outcome, *, actor_id: str, call_id: str, trace_id: str, salt: bytes) -> Event:
    return call_event(
        "outcome",
        actor_id=actor_id,
        call_id=call_id,
        trace_id=trace_id,
        status=outcome.status,
        result_hash=salted(salt, outcome.result_hash.encode()) if outcome.result_hash else None,
        latency_ms=round(outcome.latency_ms or 0),
        **({"leg": outcome.leg} if outcome.leg else {}),
    )


def verdict_answer(verdict: Verdict, policy: Policy | None) -> Answer:
    """The part of an answer that holds no arguments and no secret."""
    answer: Answer = {
        "decision": verdict.decision,
        "rule": verdict.rule,
        "reason": verdict.reason,
        "policy_hash": policy.hash if policy else "",
    }
    if verdict.advised:
        answer["advised"] = verdict.advised
    if verdict.decision == "allow":
        answer.update(output_handling(verdict))
    elif verdict.decision == "needs_approval" and verdict.approval:
        answer["timeout"] = verdict.approval.timeout
    return answer


def check_answer(verdict: Verdict, policy: Policy | None) -> Answer:
    return verdict_answer(verdict, policy) | output_handling(verdict) | rewrite(verdict)


def output_handling(verdict: Verdict) -> Answer:
    """Whether the client is to scan the tool's output, or may vouch from it."""
    return {"scan": verdict.taints, "trusted": verdict.trusted}


def rewrite(verdict: Verdict) -> Answer:
    released = verdict.rewritten and verdict.decision == "allow"
    return {"tool": verdict.tool, "args": verdict.args} if released else {}


def release_token(
    signer: Signer, *, tool: str, args: dict[str, Any], trace_id: str, span_id: str, at: float | None = None
) -> str:
    return issue_token(
        signer, trace_id=trace_id, span_id=span_id, tool=tool, args_hash=sha256(canonical(args)), at=at
    )
