"""What a draft would have answered to recorded calls. Where two answers are possible, it gives none."""

from functools import lru_cache, partial
from typing import NamedTuple

from custos.call import DECISIONS, RISKS, Actor, Call, Decision, RiskName, Taint
from custos.errors import InvalidInput
from custos.lifecycle import limits, verdicts
from custos.lifecycle.memory import MemoryState
from custos.lifecycle.state import Step
from custos.policy import Policy, Verdict, decide_without_args, describe
from custos.policy.tightening import risk_of
from custos.protocol.canonical import sha256
from custos.protocol.records import Overruled
from policies import store
from policies.inputs import Lookup
from policies.traffic import Decided

REMEMBERED = 20_000

Session = tuple[str, str]


class Answer(NamedTuple):
    """In shadow mode `decision` is the advice. `tool` is what would run, and `taints` its session."""

    decision: Decision
    rule: str
    tool: str
    taints: bool


class Rejudge:
    """Give it a policy's calls in the order they came: taint and rate limits carry from one to the next."""

    def __init__(self, draft: Policy) -> None:
        self.draft = draft
        self._reads_session = any("session" in describe(rule) for rule in draft.rules)
        self._taints_by_rule = any(rule.taints for rule in draft.rules)
        self._terms = {rule.id: rule.approval for rule in draft.rules if rule.approval}
        # Sessions that the draft would, or might, have tainted, and those that it might have left clean.
        self._tainted: set[Session] = set()
        self._perhaps_tainted: set[Session] = set()
        self._perhaps_spared: set[Session] = set()
        #: Each agent's counters, as the draft would have filled them.
        self._states: dict[str, MemoryState] = {}
        remembering = lru_cache(REMEMBERED)
        self._past = remembering(_past)
        self._treats_alike = remembering(self._compare_treatment)
        self._tainted_then = remembering(self._look_up_tainting)
        self._without_args = remembering(self._decide_without_args)

    def answer(self, call: Decided, kept: Lookup) -> Answer | None:
        """None is unknown."""
        tainted_then = self._tainted_then(call.policy.hash, call.final_tool, call.policy.rule)
        answers = [self._at(call, taint, kept, tainted_then) for taint in self._taints(call)]
        answer = _agreed(answers)
        self._carry(call, answer, tainted_then)
        return answer

    def _taints(self, call: Decided) -> list[Taint]:
        """Each level that the call's session could have had under the draft."""
        session = (call.actor.id, call.session or "")
        if call.taint == "clean" and session in self._tainted:
            return ["low"]
        if call.taint == "clean" and session in self._perhaps_tainted:
            return ["clean", "low"]
        if call.taint == "low" and session in self._perhaps_spared and session not in self._tainted:
            return ["low", "clean"]
        return [call.taint]

    def _at(self, call: Decided, taint: Taint, kept: Lookup, tainted_then: bool) -> Answer | None:
        if call.overruled == Overruled.PAUSED:
            return Answer("deny", "", call.tool, False)
        if taint == call.taint and self._treats_alike(call.policy.hash, call.tool):
            decision: Decision = "needs_approval" if call.overruled == Overruled.GRANT else call.decision
            return self._as_the_server_would(
                call, Answer(decision, call.policy.rule, call.final_tool, tainted_then)
            )
        if whole := call.input(kept):
            state = self._state(call)
            verdict = verdicts.by_policy(state, self.draft, whole, taint, None)
            if verdict.decision != "deny":
                limits.apply(state, self.draft, verdict, call.ts.timestamp())
            return self._as_the_server_would(call, _answer(verdict))
        answer = self._without_args(
            call.policy.hash,
            call.tool,
            call.final_tool,
            call.actor.id,
            call.server.id or None,
            call.risk,
            taint,
            call.session if self._reads_session else None,
        )
        if call.restrict and answer:
            strictest = max(answer.decision, call.restrict.decision, key=DECISIONS.index)
            answer = answer._replace(decision=strictest)
        return answer and self._as_the_server_would(call, answer)

    def _as_the_server_would(self, call: Decided, answer: Answer) -> Answer:
        """A grant, an earlier refusal, a flood or a changed tool would have met the draft's verdict too."""
        if (
            call.overruled == Overruled.GRANT
            and not self._terms.get(answer.rule, self.draft.approval).permits_grants
        ):
            return answer
        held = answer.decision == "needs_approval"
        if call.overruled and (
            held or (call.overruled == Overruled.DEFINITION and answer.decision == "allow")
        ):
            return answer._replace(decision=call.decision)
        return answer

    def _decide_without_args(
        self,
        past_hash: str,
        tool: str,
        final_tool: str,
        agent: str,
        server: str | None,
        risk: RiskName,
        taint: Taint,
        session: str | None,
    ) -> Answer | None:
        # The record holds the higher of the old policy's risk and the caller's, so try each that fits.
        past = self._past(past_hash)
        possible = [
            said
            for said in (None, *RISKS)
            if past is None or risk_of(past.tool(final_tool), Call(tool, risk=said)) == risk
        ]
        judge = partial(decide_without_args, self.draft, tool=tool, actor=Actor(agent), server=server)
        verdicts = [judge(risk=said, taint=taint, session=session) for said in possible]
        return _agreed([_answer(verdict) if verdict else None for verdict in verdicts])

    def _compare_treatment(self, past_hash: str, tool: str) -> bool:
        """Whether everything that bears on this tool is as it was, so that no argument could matter."""
        past = self._past(past_hash)
        treatment = _treatment(self.draft, tool)
        return past is not None and treatment is not None and treatment == _treatment(past, tool)

    def _look_up_tainting(self, past_hash: str, tool: str, rule_id: str) -> bool:
        past = self._past(past_hash)
        return past is not None and (
            _distrusts(past, tool) or any(rule.taints for rule in past.rules if rule.id == rule_id)
        )

    def _state(self, call: Decided) -> MemoryState:
        if call.actor.id not in self._states:
            self._states[call.actor.id] = MemoryState(call.actor, self.draft)
        return self._states[call.actor.id]

    def _carry(self, call: Decided, answer: Answer | None, tainted_then: bool) -> None:
        shadow = self.draft.mode == "shadow"
        tool = answer.tool if answer else call.tool
        may_run = shadow or answer is None or answer.decision != "deny"
        if self.draft.has_rate_limits and may_run and self.draft.tool(tool).max_calls_per_min:
            state, counted = self._state(call), Verdict("allow", "", "", tool, {}, counted=True)
            state.commit(Step(None, shares=limits.shares_of(state, self.draft, counted)), call.ts.timestamp())
        if not call.session:
            return
        session = (call.actor.id, call.session)
        could_run_then = call.advisory or call.decision != "deny"
        ran_then = call.advisory or call.decision == "allow"
        may_taint = answer.taints if answer else _distrusts(self.draft, tool) or self._taints_by_rule
        surely_runs = shadow or (answer is not None and answer.decision == "allow")
        if tainted_then and may_taint and (ran_then if surely_runs else may_run and could_run_then):
            # As it was then, and the later records say how that went: an admin may have reset the session.
            return
        if may_taint and may_run:
            (self._tainted if surely_runs and answer else self._perhaps_tainted).add(session)
        elif tainted_then and could_run_then:
            self._perhaps_spared.add(session)


def _past(policy_hash: str) -> Policy | None:
    try:
        return store.by_hash(policy_hash)
    except InvalidInput:
        return None


def _distrusts(policy: Policy, tool: str) -> bool:
    return policy.tracks_trust and not policy.tool(tool).trusted


def _treatment(policy: Policy, tool: str) -> str | None:
    """All that bears on a call of this tool, hashed as text so that `1` is not `true`. None for OPA."""
    if policy.engine != "native":
        return None if policy.engine == "opa" else policy.hash
    parts: list[object] = [policy.default, policy.mode, policy.context]
    parts += [policy.tracks_trust, policy.approval_from, policy.on_taint]
    reached = [tool]
    for name in reached:
        declared = policy.tool(name)
        if declared.max_calls_per_min and any(rule.to == name for rule in policy.rules):
            return policy.hash  # Calls of other tools may count against its limit.
        parts.append(declared)
        for position in sorted((*policy.index.plan(name).own, *policy.index.general)):
            rule = policy.rules[position]
            parts.append((rule.id, rule.decision, rule.when, rule.to, rule.set, rule.unset, rule.taints))
            if rule.to and rule.to not in reached:
                reached.append(rule.to)
    return sha256(repr(parts).encode())


def _answer(verdict: Verdict) -> Answer:
    decision = verdict.advised if verdict.advised and verdict.decision == "allow" else verdict.decision
    return Answer(decision, verdict.rule, verdict.tool, verdict.taints)


def _agreed(answers: list[Answer | None]) -> Answer | None:
    decisions = {answer and answer.decision for answer in answers}
    return answers[0] if len(decisions) == 1 else None
