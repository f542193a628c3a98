"""The first and the last step of a call: deciding it, and recording how it ended."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import astuple, replace

from custos.call import Call
from custos.errors import Conflict
from custos.lifecycle import events, history, holds, screening, taint, verdicts
from custos.lifecycle.state import FirstAnswer, KeptCall, Share, State, Step
from custos.lifecycle.verdicts import Judgement, Prejudged
from custos.policy.deciding import decide as policy_verdict
from custos.policy.model import Verdict
from custos.policy.policy import Policy
from custos.protocol import requests
from custos.protocol.answers import Checked, Decided, Recorded
from custos.protocol.canonical import canonical, sorted_json
from custos.protocol.records import DecisionRecord
from custos.tracing import parse_traceparent

#: A retry may come from another span. The arguments are hashed as their canonical bytes.
_NOT_CONTENT = ("id", "args", "traceparent", "claimant")
_content_fields = attrgetter(*(name for name in Call.__struct_fields__ if name not in _NOT_CONTENT))
#: Later fields are left out while they are empty, so that a new one does not change the stored hashes.
_ALWAYS_HASHED = 11
_RECORDED = Recorded()


class Submitted(Struct, frozen=True):
    """A parsed call, with the canonical bytes of its arguments and a keyed hash of the whole request."""

    call: Call
    args: bytes
    content: str = ""


def submitted(
    data: bytes, blind: Callable[[bytes], str], traceparent: str | None = None, *, written_here: bool = False
) -> Submitted:
    """Parse a request. Its `traceparent`, or else the one given, supplies a missing `trace_id`."""
    call, args = requests.parse_call(data, written_here=written_here)
    # No other call can have an id that this process has just drawn.
    content = "" if written_here and not call.claimant else blind(_content(call) + args)
    call.traceparent = given = call.traceparent or traceparent
    if given and not call.trace_id and (parent := parse_traceparent(given)):
        call.trace_id = parent[0]
    return Submitted(call, args, content)


def _content(call: Call) -> bytes:
    # Those who share an id may ask from other runs, and mean the same call all the same.
    shared = call.claimant and replace(call, session=None, trace_id=None, vouched=[], token=False)
    fields = list(_content_fields(shared or call))
    while len(fields) > _ALWAYS_HASHED and not fields[-1]:
        fields.pop()
    return sorted_json(fields)


def check(state: State, call: Call, now: float, done: Prejudged | None = None) -> Step:
    """Answer what the policy and the limits would say. Nothing is recorded or counted."""
    judgement = verdicts.judge(state, call, now, done)
    verdict, answer = judgement.verdict, _answer(judgement, state.policy)
    answer.scan, answer.trusted, answer.redact = verdict.taints, verdict.trusted, state.redaction
    if verdict.rewritten and verdict.decision == "allow":
        answer.tool, answer.args = verdict.tool, verdict.args
    return Step(answer)


def decide(state: State, request: Submitted, now: float, done: Prejudged | None = None) -> Step:
    """Decide a call that has its id. A repeat gets the first answer again, and no second record."""
    if (earlier := state.earlier(request.call)) is None:
        return _record(state, request, verdicts.judge(state, request.call, now, done), now)
    if earlier.content != request.content:
        raise Conflict("this id was already used for a different call", code="id_reused")
    first = earlier.first
    if (first.answer.decision == "allow" or first.answer.ask) and first.claimant != _claimant(
        state, request.call
    ):
        raise Conflict("the call was already released, to another who asked with this id", code="claimed")
    return _answered(Step(None), state, request, first, state.salt(earlier.id), None)


def _record(state: State, request: Submitted, judgement: Judgement, now: float) -> Step:
    """Turn a judgement into the decision: its record, its answer, and the hold or release that follows."""
    call, policy, step = request.call, state.policy, Step(None)
    assert call.id is not None
    screened = None
    if policy and judgement.verdict.decision == "needs_approval":
        screened = screening.screen(state, policy, call, request.args, judgement, now)
    verdict, session, salt = judgement.verdict, judgement.session, state.salt(call.id)
    event = decision_record(state, call, request.args, judgement, salt, now)
    answer = _answer(judgement, policy)
    first = FirstAnswer(answer, event.trace_id, event.span_id, now, session.level, verdict.rewritten)
    if call.claimant:
        first.claimant = _claimant(state, call)
    if judgement.if_ok and verdict.decision != "deny":
        first.if_ok = judgement.if_ok
    if verdict.rewritten:
        first.history = judgement.history
    step.records, step.call = (event,), KeptCall(call.id, request.content, first)
    if not call.session:
        taint.note_use(step, judgement.session_key, session, now)
    if screened:
        event.grant = step.grant = screened.grant
        if screened.comment:
            first.comment = state.encrypt(screened.comment.encode(), _comment_context(state, call))
        if verdict.decision == "needs_approval":
            step.new_hold = holds.new_hold(state, call, request.args, judgement, screened, event, first)
    if verdict.decision == "allow":
        verdicts.release(state, step, judgement, event.trace_id, now)
    return _answered(step, state, request, first, salt, verdict)


def decision_record(
    state: State, call: Call, args: bytes, judgement: Judgement, salt: bytes, now: float
) -> DecisionRecord:
    """Return what the ledger says of a judgement. `args` are the canonical bytes of what was asked for."""
    policy, verdict, level = state.policy, judgement.verdict, judgement.session.level
    event = events.decision_event(
        call,
        args,
        verdict,
        policy=policy,
        actor=state.actor,
        taint=level,
        salt=salt,
        point=state.point,
        now=now,
    )
    if policy and policy.records_values:
        event.recorded = events.recorded(
            policy, verdict, verdicts.facts_of(state, policy, call, verdict, level)
        )
    event.overruled = judgement.overruled and judgement.overruled.value
    return event


def finish(state: State, call_id: str, reported: requests.Outcome, now: float) -> Step:
    """Record how a released call ended. A repeat adds nothing: it would read as a second run."""
    call = holds.own_call(state, call_id)
    if call.first.answer.decision != "allow":
        step = holds.status(state, call_id, now)
        if (status := step.answer.status) != "claimed":
            step.answer = Conflict(f"only a released call has an outcome, and this one is {status}")
            return step
    mark = f"{reported.leg} {reported.status}"
    if call.outcome and reported.leg <= (last_leg := int(call.outcome.split()[0])):
        if reported.leg == last_leg and mark != call.outcome:
            raise Conflict("another outcome is already recorded for this call")
        return Step(_RECORDED)
    event = events.outcome_event(
        reported,
        actor_id=state.actor.id,
        call_id=call_id,
        trace_id=call.first.trace_id,
        salt=state.salt(call_id),
        now=now,
    )
    step = Step(_RECORDED, (event,), replace(call, outcome=mark))
    if call.first.if_ok and reported.status == "ok" and not reported.paused:
        step.shares = tuple(Share(key, 1, window) for key, window in call.first.if_ok)
    return step


def _answer(judgement: Judgement, policy: Policy | None) -> Checked:
    """Return the part of an answer that holds no arguments and no secret."""
    verdict = judgement.verdict
    answer = Checked(verdict.decision, verdict.rule, verdict.reason, policy.hash if policy else "")
    if verdict.advised:
        answer.advised = verdict.advised
    if verdict.decision == "allow":
        answer.scan, answer.trusted = verdict.taints, verdict.trusted
    elif verdict.approval:
        answer.timeout = verdict.approval.timeout
    if verdict.limit:
        answer.limit, answer.retry_after = verdict.limit, judgement.retry_after or UNSET
        answer.reason += f"; {judgement.room}" if judgement.room else ""
    return answer


def _answered(
    step: Step, state: State, request: Submitted, first: FirstAnswer, salt: bytes, verdict: Verdict | None
) -> Step:
    """Add the whole answer: the same for the first request, which has its `verdict`, and for a repeat."""
    call = request.call
    fields: tuple[Any, ...] = (*astuple(first.answer), call.id or "", first.trace_id, salt.hex())
    step.answer = answer = Decided(*fields)
    if first.comment:
        answer.reason += f": {state.decrypt(first.comment, _comment_context(state, call)).decode()}"
    if answer.decision != "allow" and not answer.ask:
        return step
    answer.redact = state.redaction
    if first.rewritten:
        # Arguments are not stored, but a repeat brings them, and that version rewrites them the same way.
        policy = state.policy_by_hash(answer.policy_hash)
        verdict = verdict or policy_verdict(
            policy, call, actor=state.actor, taint=first.taint, history=history.again(first.history)
        )
        answer.tool, answer.args = verdict.tool, verdict.args
    if answer.ask:
        from custos.policy.shell_reasons import explain_call  # It loads the shell's parser.

        answer.explanation = explain_call(
            state.policy_by_hash(answer.policy_hash), call, first.taint, state.actor
        )
    if call.token and not (answer.advised or answer.ask):
        args = canonical(answer.args) if first.rewritten else request.args
        sign = partial(holds.token, state, first, answer.tool or call.tool, args, first.at)
        if state.signs_while_recording and step.records:
            step.sign_token = sign
        else:
            answer.token = sign()
    return step


def _claimant(state: State, call: Call) -> str:
    return state.blind(call.claimant.encode()) if call.claimant else ""


def _comment_context(state: State, call: Call) -> str:
    return f"answer\0{state.actor.id}\0{call.id}"
