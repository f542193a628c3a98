"""Putting a guard's calls on a ledger, and releasing the best: in a local file, or through a gate."""

import time
from collections.abc import Generator
from typing import Any

from msgspec import to_builtins

from custos.evidence.records import Event
from custos.gate import Result
from custos.gate.values import released_args, result_hash
from custos.lifecycle.calls import decision_record
from custos.lifecycle.events import outcome_event
from custos.lifecycle.memory import MemoryState
from custos.policy import Policy
from custos.protocol import requests
from custos.protocol.canonical import derive_salt
from custos.selection.audit_trail import AuditTrail
from custos.selection.judging import Judged
from custos.selection.rulebook import ACTOR

BELOW_TOP_K = "ranked below top_k"
_FORWARDED = ("server", "risk", "confidence", "context", "trace_id", "definition")

#: Yields the keywords of each `Gate.authorize`, is sent its answer, and returns the ranked calls' answers.
Asking = Generator[dict[str, Any], Result, list[Result]]


def local_records(
    policy: Policy, secret: bytes, refused: list[Judged], ranked: list[Judged], top_k: int | None
) -> list[Event]:
    """Refuse what can't be released without a gate, and return the record of each call."""
    released = 0
    for judged in ranked:
        if judged.verdict.decision == "needs_approval":
            why = judged.verdict.reason.rstrip(".")
            judged.restrict("deny", f"it needs a reviewer ({why}), and this pipeline has no gate to ask")
        elif released == top_k:
            judged.restrict("deny", BELOW_TOP_K)
        released += judged.verdict.decision == "allow"
    state, now, records = MemoryState(ACTOR, policy, secret), time.time(), []
    for judged in (*refused, *ranked):
        call, args = judged.proposal.call, judged.proposal.args
        records.append(decision_record(state, call, args, judged.judgement, state.salt(call.id or ""), now))
    return to_builtins(records)


def _arguments(judged: Judged) -> dict[str, Any]:
    given = judged.proposal.fields["arguments"]
    return released_args(given, judged.verdict.args) if judged.verdict.rewritten else dict(given)


def local_answer(judged: Judged) -> Result:
    call, verdict = judged.proposal.call, judged.verdict
    return Result(
        id=call.id or "",
        tool=verdict.tool,
        args=_arguments(judged),
        decision=verdict.decision,
        status="allowed" if verdict.decision == "allow" else "denied",
        rule=verdict.rule,
        reason=verdict.reason,
        trace_id=call.trace_id or "",
        released_at=time.time(),
    )


def record_outcome_locally(trail: AuditTrail, permit: Result, output: Any, error: bool) -> None:
    latency_ms = max(0.0, (time.time() - permit.released_at) * 1000)
    outcome = requests.Outcome("error" if error else "ok", None if error else result_hash(output), latency_ms)
    ledger = trail.ledger()
    salt = derive_salt(ledger.secret, ACTOR.id, permit.id)
    event = outcome_event(outcome, actor_id=ACTOR.id, call_id=permit.id, trace_id=permit.trace_id, salt=salt)
    ledger.append([to_builtins(event)], flush=False)


def ask_gate(refused: list[Judged], ranked: list[Judged], top_k: int | None) -> Asking:
    """Best first, so a call that the gate or a reviewer refuses gives its place to the next."""
    for judged in refused:
        yield _request(judged)
    answers: list[Result] = []
    released = 0
    for judged in ranked:
        if released == top_k:
            judged.restrict("deny", BELOW_TOP_K)
        answers.append((yield _request(judged)))
        released += answers[-1].allowed
    return answers


def _request(judged: Judged) -> dict[str, Any]:
    call, verdict = judged.proposal.call, judged.verdict
    request: dict[str, Any] = {"tool": verdict.tool, "args": _arguments(judged)}
    request |= {name: value for name in _FORWARDED if (value := getattr(call, name)) is not None}
    if verdict.decision != "allow":
        request["restrict"] = {"decision": verdict.decision, "reason": verdict.reason[:2000]}
    return request
