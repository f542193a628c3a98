"""The verdict on a call: the policy's, and then what the gate knows beyond the policy."""

from __future__ import annotations

from copy import copy
from typing import NamedTuple

from msgspec import Struct

from custos.call import Call, Taint
from custos.lifecycle import history, limits, taint
from custos.lifecycle.state import CLEAN, Session, Share, State, Step
from custos.policy.deciding import as_sent, decide
from custos.policy.facts import Facts, History
from custos.policy.history import UnknownHistory
from custos.policy.model import Verdict
from custos.policy.policy import Policy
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


class Judgement(Struct, gc=False):
    verdict: Verdict
    session_key: str
    session: Session
    shares: tuple[Share, ...] = ()
    overruled: Overruled | None = None
    definition_diff: str = ""
    #: The marks that an `ok` outcome will add.
    if_ok: tuple[tuple[str, float | None], ...] = ()
    #: What each `after` was told.
    history: tuple[bool, ...] = ()
    #: For a call that a limit denies: when there will be room, in words and, if it is known, in seconds.
    room: str = ""
    retry_after: float | None = None


def prejudge(state: State, policy: Policy, call: Call, level: Taint | None = None) -> Prejudged:
    """Ask Cedar or OPA, which may block. With `level`, also run the rules, which is slow for megabytes."""
    asked = policy.ask(call, state.actor)
    if level is None:
        return Prejudged(policy.hash, asked)
    unknown = UnknownHistory()
    verdict = decide(policy, call, actor=state.actor, taint=level, asked=asked, history=unknown)
    return Prejudged(policy.hash, asked, None if unknown.asked else verdict, level)


def session_of(state: State, call: Call, now: float) -> tuple[str, Session]:
    """Return the call's session and its key."""
    if call.session:
        return call.session, taint.current(state, call.session, now)
    key = taint.session_key(None, call.user.id if call.user else None)
    return key, taint.current(state, key, now) if state.policy and state.policy.can_taint else CLEAN


def by_policy(
    state: State,
    policy: Policy,
    call: Call,
    level: Taint,
    done: Prejudged | None,
    past: History | None = None,
) -> Verdict:
    if done is None or done.policy_hash != policy.hash:
        asked: object = policy.ask(call, state.actor)
    elif done.verdict and done.taint == level:
        return copy(done.verdict)
    else:
        asked = done.asked
    return decide(policy, call, actor=state.actor, taint=level, asked=asked, history=past)


def facts_of(state: State, policy: Policy, call: Call, verdict: Verdict, level: Taint) -> Facts:
    """Return a call as it would run, for limits, `after` and `record` to read."""
    return Facts(verdict.tool, verdict.args, verdict.risk, call, state.actor, level, policy.programs)


def with_counts(
    state: State,
    policy: Policy,
    call: Call,
    now: float,
    done: Prejudged | None,
    session: tuple[str, Session],
    held: tuple[Share, ...] = (),
) -> Judgement:
    """Return the verdict of the rules and the limits. `held` are the call's own shares, if it is waiting."""
    level = session[1].level
    past = history.Reader(state, call, now, held) if policy.remembered else None
    judgement = Judgement(verdict := by_policy(state, policy, call, level, done, past), *session)
    judgement.history = tuple(past.answers) if past else ()
    if verdict.decision == "deny" or not policy.has_counters:
        return judgement
    facts = facts_of(state, policy, call, verdict, level)
    facts.history = past
    judgement.shares, refused = limits.tighten(state, policy, verdict, facts, now, held)
    if refused:
        judgement.room, judgement.retry_after = limits.room_for(state, refused, now)
    elif past and call.session:
        begun, judgement.if_ok = history.marks(state, policy, facts)
        judgement.shares += begun
    return judgement


def likely_windows(state: State, policy: Policy, call: Call, now: float) -> list[tuple[str, float]]:
    """Return the counters that judging a call will probably read, for a store to load many at once."""
    foreseen = _Foreseen(state, policy)
    facts, _ = as_sent(policy, call, state.actor)
    facts.history = history.Reader(foreseen, call, now)
    for judge_after in policy.after_judges if call.session else ():
        judge_after(facts)
    limits.tighten(foreseen, policy, Verdict("allow", "", "", call.tool, call.args), facts, now)
    return foreseen.windows


class _Foreseen(State):
    """Notes each counter that is read, and says that it is empty."""

    def __init__(self, state: State, policy: Policy) -> None:
        self.actor, self.policy, self._state = state.actor, policy, state
        self.windows: list[tuple[str, float]] = []

    def blind(self, data: bytes) -> str:
        return self._state.blind(data)

    def counted(self, key: str, since: float, now: float) -> int:
        self.windows.append((key, since))
        return 0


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
    if policy.has_counters:
        judgement = with_counts(state, policy, call, now, done, (key, session))
    else:
        judgement = Judgement(by_policy(state, policy, call, session.level, done), key, session)
    verdict = judgement.verdict
    if verdict.decision != "deny" and policy.mode != "shadow":
        judgement.definition_diff = state.definition_diff(call, verdict.tool)
    if judgement.definition_diff:
        verdict.reason = f"{verdict.reason}; {CHANGED}" if verdict.approval and verdict.reason else CHANGED
        terms = (verdict.approval or policy.approval).for_a_reviewer()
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
    if verdict.limit:
        return f"a limit: {verdict.reason}"
    source = f"rule {verdict.rule}" if verdict.rule else "the policy"
    return f"{source}: {verdict.reason}" if verdict.reason else source


def _denial(state: State, call: Call, reason: str) -> Verdict:
    """Return a denial that no rule gave. A dry run of it still says whether output would need a scan."""
    taints = state.policy is None or state.policy.can_taint
    return Verdict("deny", "", reason, call.tool, call.args, risk=call.risk or "high", taints=taints)
