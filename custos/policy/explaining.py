"""Which rule decided a call, and why the earlier ones did not. No text here holds an argument's value."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Literal

from msgspec import Struct

from custos.call import Actor, Call, Taint
from custos.policy.commands import obstacle
from custos.policy.compiling import compile_condition
from custos.policy.conditions import AFTER, Check, Condition, Not, conjuncts
from custos.policy.deciding import decide, follow_rules
from custos.policy.describing import describe, describe_condition
from custos.policy.facts import Facts, History, getter
from custos.policy.history import UnknownHistory
from custos.policy.index import Candidate, Plan
from custos.policy.model import Rule, Ruling, Verdict
from custos.policy.policy import Policy
from custos.policy.truth import Judge, Maybe, Truth

Outcome = Literal[
    "no_match",
    "may_match",
    "skipped",
    "unjudgeable",
    "matched",
    "rewritten",
    "default",
    "tightened",
    "counted",
    "limited",
    "shadow",
]


class Step(Struct, frozen=True):
    """`rule` is empty for the default, trust and shadow mode."""

    rule: str
    outcome: Outcome
    detail: str


class Explanation(Struct, frozen=True):
    verdict: Verdict
    steps: list[Step]
    #: Earlier rules about other tools that have no step.
    passed_over: int = 0


def explain(policy: Policy, call: Call, *, actor: Actor, taint: Taint = "clean") -> Explanation:
    """`decide`, with its steps, for a session's first call. `custos.lifecycle.sequences` adds the limits."""
    return Explainer(policy).explain(call, actor=actor, taint=taint)


class Explainer:
    """For many calls: what can be said of a rule is worked out once. Used by one thread.

    Only the first `most_others` rules about other tools get a step, so a long policy need not cost more.
    """

    def __init__(self, policy: Policy, *, most_others: int | None = None) -> None:
        self._policy, self._most_others = policy, most_others
        self._passed_over = 0
        self._steps: list[Step] = []
        wholes = (compiled.whole for compiled in policy.index.compiled)
        self._rules = [(at, self._noting(judge, rule), rule, ruling) for at, judge, rule, ruling in wholes]

    def explain(
        self, call: Call, *, actor: Actor, taint: Taint = "clean", history: History | None = None
    ) -> Explanation:
        history = history or UnknownHistory()
        ruling = self._policy.ask(call, actor)
        verdict = decide(self._policy, call, actor=actor, taint=taint, asked=ruling, history=history)
        steps = self._steps = []
        self._passed_over = 0
        if ruling is not None:
            steps.append(Step(ruling.rule, "matched" if ruling.rule else "default", ruling.reason))
        else:
            ruling = self._trace(call, actor, taint, history)
        if ruling is None or verdict.reason != ruling.reason:
            steps.append(Step("", "tightened", verdict.reason))
        if verdict.advised is not None:
            steps.append(
                Step("", "shadow", f"in shadow mode the policy's {verdict.advised} is only recorded")
            )
        return Explanation(verdict, steps, self._passed_over)

    def _trace(self, call: Call, actor: Actor, taint: Taint, history: History) -> Ruling | None:
        steps = self._steps
        with suppress(Exception):  # `decide` has denied the call for it
            ruling = follow_rules(self._policy, call, actor, self._candidates, taint, history)[0]
            if ruling is self._policy.fallback:
                steps.append(Step("", "default", ruling.reason))
            elif ruling.rule != steps[-1].rule:
                steps.append(
                    Step(ruling.rule, "may_match", "it decides, since the value may name what it names")
                )
            elif steps[-1].outcome == "rewritten":
                steps[-1] = Step(ruling.rule, "unjudgeable", ruling.reason)
            return ruling
        return None

    def _candidates(self, plan: Plan, facts: Facts) -> Iterator[Candidate]:
        relevant = {*plan.own, *self._policy.index.general}
        others = islice((at for at in range(len(self._rules)) if at not in relevant), self._most_others)
        following = 0
        for at in sorted((*relevant, *others)):
            self._passed_over += at - following
            following = at + 1
            yield self._rules[at]
        self._passed_over += len(self._rules) - following

    def _noting(self, judge: Judge, rule: Rule) -> Judge:
        parts: list[tuple[Judge, Callable[[Facts], Step]]] = []

        def judge_and_note(facts: Facts) -> Truth:
            if truth := judge(facts):
                self._steps.append(_step(rule, truth))
                return truth
            if not parts:
                permits = rule.decision == "allow"
                parts.extend(
                    (compile_condition(each, permits), _miss(rule, each)) for each in conjuncts(rule.when)
                )
            for part, miss in parts:
                if part(facts) is False:
                    self._steps.append(miss(facts))
                    break
            return truth

        return judge_and_note


def _step(rule: Rule, truth: Truth) -> Step:
    if isinstance(truth, Maybe) and rule.decision in ("needs_approval", "deny"):
        return Step(rule.id, "may_match", str(truth))
    if isinstance(truth, str):
        return Step(rule.id, "skipped" if rule.decision == "allow" else "unjudgeable", str(truth))
    changes = [f"calls {rule.to} instead"] if rule.to else []
    changes += [f"sets {'.'.join(path)}" for path, _ in rule.set]
    changes += [f"removes {'.'.join(path)}" for path in rule.unset]
    return (
        Step(rule.id, "rewritten", ", ".join(changes))
        if changes
        else Step(rule.id, "matched", describe(rule))
    )


def _miss(rule: Rule, failed: Condition) -> Callable[[Facts], Step]:
    """Says why a call does not meet this part of the rule."""
    if isinstance(failed, Not):
        usual = Step(rule.id, "no_match", describe_condition(failed.part))
    else:
        usual = Step(rule.id, "no_match", f"it needs that {describe_condition(failed)}")
    if not isinstance(failed, Check) or failed.op == AFTER:
        return lambda facts: usual
    name, read = ".".join(failed.path), getter(failed.path)
    permits_commands = failed.op == "command" and rule.decision == "allow"

    def why(facts: Facts) -> Step:
        if (value := read(facts)) is None:
            return Step(rule.id, "no_match", f"{name} is missing")
        if permits_commands and (found := obstacle(value)):
            return Step(rule.id, "no_match", f"{name} holds {found}")
        return usual

    return why
