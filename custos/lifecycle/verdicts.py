"""The verdict on a call: the policy's, and then what the gate knows beyond the policy."""

from __future__ import annotations

from copy import copy
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from custos.call import Call, Taint
from custos.lifecycle import limits, taint
from custos.lifecycle.state import CLEAN, Session, Share, State, Step
from custos.policy import Policy, Verdict, decide
from custos.protocol.records import Overruled

CHANGED = "the tool's definition has changed, and no admin has accepted the change"
SEND_SESSION = "calls without `session` share their taint, so send one for each conversation"


class Prejudged(NamedTuple):
    """Slow work done before the store was locked. It stands for as long as the policy is this one."""

    policy_hash: str
    #: What Cedar or OPA said.
    asked: object
    #: The policy's verdict, and the taint under which it holds.
    verdict: Verdict | None = None
    taint: Taint = "clean"


class Judgement(Struct):
    verdict: Verdict
    session_key: str
    session: Session
    shares: tuple[Share, ...] = ()
    overruled: Overruled | None = None
    definition_diff: str = ""


def prejudge(state: State, policy: Policy, call: Call, level: Taint | None = None) -> Prejudged:
    """Ask Cedar or OPA, which may block. With `level`, also run the rules, which is slow for megabytes."""
    asked = policy.ask(call, state.actor)
    if level is None:
        return Prejudged(policy.hash, asked)
    verdict = decide(policy, call, actor=state.actor, taint=level, asked=asked)
    return Prejudged(policy.hash, asked, verdict, level)


def session_of(state: State, call: Call, now: float) -> tuple[str, Session]:
    """Return the call's session and its key."""
    if call.session:
        return call.session, taint.current(state, call.session, now)
    key = taint.session_key(None, call.user.id if call.user else None)
    return key, taint.current(state, key, now) if state.policy and state.policy.can_taint else CLEAN


def by_policy(state: State, policy: Policy, call: Call, level: Taint, done: Prejudged | None) -> Verdict:
    if done is None or done.policy_hash != policy.hash:
        return decide(policy, call, actor=state.actor, taint=level, asked=policy.ask(call, state.actor))
    if done.verdict and done.taint == level:
        return copy(done.verdict)
    return decide(policy, call, actor=state.actor, taint=level, asked=done.asked)


def judge(state: State, call: Call, now: float, done: Prejudged | None = None) -> Judgement:
    """Return the verdict on a call, before any rejection, grant or person is looked for."""
    key, session = session_of(state, call, now)
    policy = state.policy
    if state.paused:
        return Judgement(
            _denial(state, call, "an admin has paused this agent"), key, session, (), Overruled.PAUSED
        )
    if policy is None:
        verdict = _denial(state, call, f"the policy {state.policy_name} has not been published")
        return Judgement(verdict, key, session, (), Overruled.NO_POLICY)
    verdict = by_policy(state, policy, call, session.level, done)
    judgement = Judgement(verdict, key, session)
    if verdict.decision != "deny" and policy.has_rate_limits:
        judgement.shares = limits.apply(state, policy, verdict, now)
    if verdict.decision != "deny" and policy.mode != "shadow":
        judgement.definition_diff = state.definition_diff(call, verdict.tool)
    if judgement.definition_diff:
        verdict.reason = f"{verdict.reason}; {CHANGED}" if verdict.approval and verdict.reason else CHANGED
        terms = replace(verdict.approval or policy.approval, remember=None, by="reviewer", lasts="once")
        verdict.decision, verdict.approval = "needs_approval", terms
        judgement.overruled = Overruled.DEFINITION
    if not call.session and session.level != "clean" and verdict.decision != "allow":
        verdict.reason = f"{verdict.reason}; {SEND_SESSION}" if verdict.reason else SEND_SESSION
    return judgement


def release(state: State, step: Step, judgement: Judgement, trace_id: str, now: float) -> Step:
    """Add to `step` what letting the call run does: it counts, and its output may taint its session."""
    step.shares, verdict = judgement.shares, judgement.verdict
    if verdict.taints:
        taint.read_output(state, step, judgement.session_key, judgement.session, verdict.tool, trace_id, now)
    return step


def cited(verdict: Verdict) -> str:
    """Return who gave a verdict and why, as the end of a sentence."""
    source = f"rule {verdict.rule}" if verdict.rule else "the policy"
    return f"{source}: {verdict.reason}" if verdict.reason else source


def _denial(state: State, call: Call, reason: str) -> Verdict:
    """Return a denial that no rule gave. A dry run of it still says whether output would need a scan."""
    taints = state.policy is None or state.policy.can_taint
    return Verdict("deny", "", reason, call.tool, call.args, risk=call.risk or "high", taints=taints)
