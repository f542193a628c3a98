"""Calls judged one after another in memory, for a policy's tests, `custos check` and the editor."""

from msgspec.structs import replace

from custos.call import TAINTS, Actor, Call, Taint
from custos.lifecycle import history, usage, verdicts
from custos.lifecycle.memory import MemoryState
from custos.lifecycle.state import Share, Step
from custos.lifecycle.verdicts import Judgement
from custos.policy.explaining import Explainer, Explanation
from custos.policy.explaining import Step as Explained
from custos.policy.model import Outcome
from custos.policy.policy import Policy

AGENT = Actor("agent")


class Sequence:
    """Counts, history and taint carry from each call to the next. Add to `now` to let seconds pass.

    A call that names no session gets `session`. Without `carries_taint`, each call has only the taint given.
    """

    def __init__(self, policy: Policy, *, session: str | None = None, carries_taint: bool = True) -> None:
        self.policy, self.now = policy, 0.0
        self._session, self._carries_taint = session, carries_taint
        self._counters = MemoryState(AGENT, policy)
        self._states: dict[str, MemoryState] = {}

    def make(
        self,
        call: Call,
        *,
        actor: Actor = AGENT,
        taint: Taint = "clean",
        outcome: Outcome = "ok",
        approved: bool | None = None,
    ) -> Judgement:
        """Judge a call and count it. A held one waits until its timeout, unless `approved` settles it."""
        state, call, judgement = self._judge(call, actor, taint)
        self._count(state, judgement, outcome, approved)
        return judgement

    def explain(
        self, call: Call, explainer: Explainer | None = None, *, actor: Actor = AGENT, taint: Taint = "clean"
    ) -> Explanation:
        """Make a call that ends `ok` if it is allowed, and return the steps of its rules and limits."""
        state, call, judgement = self._judge(call, actor, taint)
        verdict, past = judgement.verdict, history.Reader(state, call, self.now)
        found = (explainer or Explainer(self.policy)).explain(
            call, actor=actor, taint=judgement.session.level, history=past
        )
        used = usage.of_shares(state, judgement.shares, self.now, counted=False)
        steps = [Explained(each.limit, "limited" if each.over else "counted", str(each)) for each in used]
        if verdict.limit and not any(each.over and each.limit == verdict.limit for each in used):
            steps.append(Explained(verdict.limit, "unjudgeable", verdict.reason))
        self._count(state, judgement, "ok", None)
        verdict.reason += f"; {judgement.room}" if judgement.room else ""
        return Explanation(verdict, found.steps + steps, found.passed_over)

    def _judge(self, call: Call, actor: Actor, taint: Taint) -> tuple[MemoryState, Call, Judgement]:
        state = self._states.get(actor.id) or self._states.setdefault(
            actor.id, self._counters.for_agent(actor)
        )
        state.actor = actor
        if self._session and not call.session:
            call = replace(call, session=self._session)
        key, session = verdicts.session_of(state, call, self.now)
        level = max(taint, session.level, key=TAINTS.index) if self._carries_taint else taint
        session = state.sessions[key] = replace(session, level=level, changed_at=self.now)
        return state, call, verdicts.with_counts(state, self.policy, call, self.now, None, (key, session))

    def _count(
        self, state: MemoryState, judgement: Judgement, outcome: Outcome, approved: bool | None
    ) -> None:
        terms = judgement.verdict.approval
        if terms and approved is None:
            state.count_as_held(judgement.shares, self.now + terms.timeout)
        elif judgement.verdict.decision == "allow" or (terms and approved):
            step = verdicts.release(state, Step(None), judgement, "", self.now)
            if outcome == "ok":
                step.shares += tuple(Share(key, 1, window) for key, window in judgement.if_ok)
            state.commit(step, self.now)
