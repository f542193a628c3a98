"""What a policy would have answered to recorded calls. Where two answers are possible, it gives none."""

from functools import lru_cache, partial

from custos.call import DECISIONS, RISKS, Actor, Call, RiskName, Taint
from custos.call import User as CallUser
from custos.errors import InvalidInput
from custos.lifecycle import taint
from custos.policy import Policy, Verdict, decide, decide_without_args
from custos.policy.history import UnknownHistory
from custos.policy.tightening import risk_of
from custos.protocol.records import Overruled
from policies import store, tool_rules
from policies.count_bounds import CountBounds
from policies.inputs import Lookup
from policies.preview_answers import Answer, agreed, answer_of, final_args_hash
from policies.recorded_calls import Ending, RecordedCall
from policies.tool_rules import Counter

REMEMBERED = 20_000

#: An agent's name and a session's key.
Session = tuple[str, str]


class Rejudge:
    """Give it a policy's calls in the order they came: taint and counts carry from one to the next."""

    def __init__(self, policy: Policy, *, is_in_force: bool = False) -> None:
        self.policy, self._is_in_force = policy, is_in_force
        self._terms = {rule.id: rule.approval for rule in policy.rules if rule.approval}
        self._reads_session = any(path[0] == "session" for path in policy.paths_read)
        # Sessions that the policy would, or might, have tainted, and those that it might have left clean.
        self._tainted: set[Session] = set()
        self._perhaps_tainted: set[Session] = set()
        self._perhaps_spared: set[Session] = set()
        self._shared_used_at: dict[Session, float] = {}
        self.counts = CountBounds(policy)
        #: The counters that would not have held what they really held, and those that differ from a rival's.
        self._unlike_then: set[str] = set()
        self._unlike_rival: set[str] = set()
        remembering = lru_cache(REMEMBERED)
        self._past = remembering(_past)
        self._treatment = remembering(tool_rules.treatment)
        self._taints = remembering(tool_rules.taints)
        self._rewrites = remembering(partial(tool_rules.rewrites, policy))
        self._counting = remembering(partial(tool_rules.counting, policy))
        self._without_args = remembering(self._decide_without_args)

    def answer(self, call: RecordedCall, kept: Lookup, ending: Ending | None) -> Answer | None:
        """Return the answer to the next call, or None if it is unknown."""
        past = self._past(call.policy.hash)
        tainted_then = past is not None and self._taints(past, call.final_tool, call.policy.rule)
        if past and tainted_then is None and (whole := call.input(kept)):
            then = _without_counts(past, call, whole, call.taint)
            tainted_then = then.taints if then else None
        levels = self._levels(call)
        answer = agreed([self._at(call, level, kept, tainted_then) for level in levels])
        self._carry_taint(call, answer, tainted_then)
        if self.policy.has_counters:
            self._count(call, kept, answer, levels, ending)
            then_answer = call.decision, call.final_tool, call.final_args_hash
            if answer is None or (answer.decision, answer.tool, answer.args) != then_answer:
                self._unlike_then |= _names(self._counting(call.tool).feeds)
        return answer

    def count_as_it_ran(self, call: RecordedCall, kept: Lookup, ending: Ending | None) -> None:
        """Count a call from before the period, which keeps the answer that it got."""
        if self.policy.has_counters and (call.releases or call.decision == "needs_approval"):
            ran = Answer.recorded(call, None)._replace(decision="allow" if call.releases else call.decision)
            self._count(call, kept, ran, [call.taint], ending)

    def note_difference(self, other: "Rejudge", call: RecordedCall) -> None:
        """Note that both may have counted this call differently."""
        for one in (self, other) if self.policy.has_counters or other.policy.has_counters else ():
            self._unlike_rival |= _names(one._counting(call.tool).feeds)

    def as_it_would_run(self, call: RecordedCall) -> Answer:
        """Return what happens to the call in shadow mode, whatever the advice."""
        decision = call.restrict.decision if call.restrict else "allow"
        if call.overruled == Overruled.PAUSED:
            return Answer.refusal(call)
        terms = self.policy.approval if decision == "needs_approval" else None
        return Answer(
            decision, "", call.tool, call.args_hash, self._taints(self.policy, call.tool, ""), terms
        )

    def is_bound_to_agree(self, other: "Rejudge", call: RecordedCall) -> bool:
        """Whether both would give the next call the same answer, whatever its arguments were."""
        own, theirs = (one._treatment(one.policy, call.tool) for one in (self, other))
        return (
            own is not None
            and own == theirs
            and self._levels(call) == other._levels(call)
            and (self.policy.hash == other.policy.hash or len(self._levels(call)) == 1)
            and not self._reads_any(call, self._unlike_rival)
        )

    def _reads_any(self, call: RecordedCall, names: set[str]) -> bool:
        return bool(names) and not names.isdisjoint(_names(self._counting(call.tool).reads))

    def _levels(self, call: RecordedCall) -> list[Taint]:
        """Return each taint that the call's session could have had under this policy."""
        session = _session(call)
        if not call.session and self.policy.can_taint:
            idle = call.time - self._shared_used_at.get(session, call.time)
            self._shared_used_at[session] = call.time
            for sessions in (
                (self._tainted, self._perhaps_tainted) if idle > taint.SHARED_IDLE_SECONDS else ()
            ):
                sessions.discard(session)
        if call.taint == "clean" and session in self._tainted:
            return ["low"]
        if call.taint == "clean" and session in self._perhaps_tainted:
            return ["clean", "low"]
        if call.taint == "low" and session in self._perhaps_spared and session not in self._tainted:
            return ["low", "clean"]
        return [call.taint]

    def _is_as_then(self, call: RecordedCall) -> bool:
        """Whether the rules and the counts for this tool are those by which the call was decided."""
        if self._reads_any(call, self._unlike_then):
            return False
        if self._is_in_force and call.policy.hash == self.policy.hash:
            return True
        past, own = self._past(call.policy.hash), self._treatment(self.policy, call.tool)
        then = past and self._treatment(past, call.tool)
        return own is not None and then is not None and own.rules == then.rules

    def _at(self, call: RecordedCall, level: Taint, kept: Lookup, tainted_then: bool | None) -> Answer | None:
        answer: Answer | None
        if call.overruled == Overruled.PAUSED:
            return Answer.refusal(call)
        if level == call.taint and self._is_as_then(call):
            answer = Answer.recorded(call, tainted_then)
        elif wholes := self._inputs(call, kept, level):
            found = [
                answer_of(each, final_args_hash(call, each))
                for whole in wholes
                for each in self._verdicts(call, whole, level)
            ]
            if (answer := agreed([*found])) is None:
                return None
        else:
            session = call.session if self._reads_session else None
            server = call.server and call.server.id
            known = (call.policy.hash, call.tool, call.final_tool, call.actor.id, server or None, call.risk)
            if (answer := self._without_args(*known, level, session)) is None:
                return None
            decision = max(
                answer.decision, call.restrict.decision if call.restrict else "allow", key=DECISIONS.index
            )
            taints = self._taints(self.policy, answer.tool, answer.rule)
            answer = Answer(
                decision, answer.rule, answer.tool, self._rewrites(call.tool) or call.args_hash, taints
            )
        return self._as_the_gate_would(call, answer)

    def _inputs(self, call: RecordedCall, kept: Lookup, level: Taint) -> list[Call]:
        """Return the kept input, or else calls that stand in for it where its record says all that counts."""
        if whole := call.input(kept):
            return [whole]
        if not self.policy.has_counters or call.restrict or self._counting(call.tool).needs_input:
            return []
        if level != "clean" and self.policy.tool(call.tool).targets:
            return []
        user, server = CallUser(call.user) if call.user else None, call.server.id if call.server else None
        return [
            Call(call.tool, session=call.session, user=user, server=server or None, risk=said)
            for said in self._callers_risks(call.policy.hash, call.final_tool, call.risk)
        ]

    def _verdicts(self, call: RecordedCall, whole: Call, level: Taint) -> list[Verdict]:
        if self.policy.has_counters:
            return self.counts.verdicts(call, whole, level, self._counting(call.tool).reads)
        return [
            decide(
                self.policy, whole, actor=call.agent, taint=level, asked=self.policy.ask(whole, call.agent)
            )
        ]

    def _as_the_gate_would(self, call: RecordedCall, answer: Answer) -> Answer:
        """Apply again what overruled the verdict then, such as a grant or a flood, and add a hold's terms."""
        overruled = Overruled.named(call.overruled)
        if answer.decision == "deny" or (answer.decision == "allow" and overruled != Overruled.DEFINITION):
            return answer
        terms = self._terms.get(answer.rule, self.policy.approval)
        if answer.limit:
            terms = terms.for_a_reviewer()
        applies = {
            Overruled.NO_POLICY: False,
            Overruled.GRANT: terms.permits_grants,
            Overruled.APPROVED_BEFORE: terms.lasts != "once",
            Overruled.NO_USER: terms.by == "user",
        }
        decision = overruled.decision if overruled and applies.get(overruled, True) else answer.decision
        return answer._replace(decision=decision, approval=terms if decision == "needs_approval" else None)

    def _decide_without_args(
        self,
        past_hash: str,
        tool: str,
        final_tool: str,
        agent: str,
        server: str | None,
        risk: RiskName,
        level: Taint,
        session: str | None,
    ) -> Answer | None:
        possible = self._callers_risks(past_hash, final_tool, risk)
        judge = partial(decide_without_args, self.policy, tool=tool, actor=Actor(agent), server=server)
        found = [judge(risk=said, taint=level, session=session) for said in possible]
        return agreed([answer_of(verdict, "") if verdict else None for verdict in found])

    def _callers_risks(self, past_hash: str, tool: str, risk: RiskName) -> list[RiskName | None]:
        """Return each risk that the caller may have given: a record has only the higher of two."""
        past = self._past(past_hash)
        said = (None, *RISKS)
        return [
            each for each in said if past is None or risk_of(past.tool(tool), Call(tool, risk=each)) == risk
        ]

    def _may_run(self, answer: Answer | None) -> bool:
        return self.policy.mode == "shadow" or answer is None or answer.decision != "deny"

    def _count(
        self,
        call: RecordedCall,
        kept: Lookup,
        answer: Answer | None,
        levels: list[Taint],
        ending: Ending | None,
    ) -> None:
        feeds = self._counting(call.tool).feeds
        if not feeds or not self._may_run(answer):
            return
        decision = "allow" if self.policy.mode == "shadow" else answer and answer.decision
        was_held = call.decision == "needs_approval" and not call.releases
        # The later records say how a hold ended only if there was one. An edit has unknown arguments.
        ending = ending if decision == "allow" or (decision and was_held) else None
        is_edited = decision != "allow" and ending is not None and ending.edited
        for whole in self._inputs(call, kept, levels[0])[:1] if len(levels) == 1 and not is_edited else ():
            risk = risk_of(self.policy.tool(call.tool), whole)
            verdict: Verdict | None = Verdict("allow", "", "", call.tool, whole.args, risk=risk)
            if self._counting(call.tool).is_rewritten:
                verdict = _without_counts(self.policy, call, whole, levels[0])
            if verdict and (answer is None or answer.tool == verdict.tool):
                verdict.decision = decision or "needs_approval"
                if self.counts.add(call, whole, verdict, levels[0], ending):
                    return
        self.counts.add_unknown(call, feeds)

    def _carry_taint(self, call: RecordedCall, answer: Answer | None, tainted_then: bool | None) -> None:
        if tainted_then is False and not self.policy.can_taint:
            return
        may_run, could_run_then = self._may_run(answer), call.advisory or call.decision != "deny"
        surely_runs = self.policy.mode == "shadow" or (answer is not None and answer.decision == "allow")
        taints = answer.taints if answer else self._taints(self.policy, call.tool, None)
        taints_alike = (tainted_then and taints is not False) or (answer and self._is_as_then(call))
        if taints_alike and (call.releases if surely_runs else may_run == could_run_then):
            # As it was then, and the later records say how that went: an admin may have reset the session.
            return
        if taints is not False and may_run:
            (self._tainted if surely_runs and answer and taints else self._perhaps_tainted).add(
                _session(call)
            )
        if tainted_then is not False and could_run_then and not (taints and may_run):
            self._perhaps_spared.add(_session(call))


def _session(call: RecordedCall) -> Session:
    return call.actor.id, taint.session_key(call.session, call.user)


def _past(policy_hash: str) -> Policy | None:
    try:
        return store.by_hash(policy_hash)
    except InvalidInput:
        return None


def _names(counters: set[Counter]) -> set[str]:
    return {counter.name for counter in counters}


def _without_counts(policy: Policy, call: RecordedCall, whole: Call, level: Taint) -> Verdict | None:
    """Return the verdict of the rules alone, or None if it depends on earlier calls."""
    past, asked = UnknownHistory(), policy.ask(whole, call.agent)
    verdict = decide(policy, whole, actor=call.agent, taint=level, asked=asked, history=past)
    return None if past.asked else verdict
