"""Which rule decided a call, and why the earlier ones did not. No text here holds an argument's value."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from custos.call import Actor, Call, Taint
from custos.policy.conditions import Check, Condition, Not, conjuncts
from custos.policy.deciding import decide, follow_rules
from custos.policy.describing import describe, describe_condition
from custos.policy.facts import Facts, getter
from custos.policy.index import Candidate, Plan
from custos.policy.judging import compile_condition
from custos.policy.model import Rule, Ruling, Verdict
from custos.policy.policy import Policy
from custos.policy.shell import Script, parse
from custos.policy.truth import Judge, Truth

Outcome = Literal[
    "no_match", "skipped", "unjudgeable", "matched", "rewritten", "default", "tightened", "shadow"
]


class Step(Struct, frozen=True):
    """`rule` is empty for the default, trust and shadow mode."""

    rule: str
    outcome: Outcome
    detail: str


class Explanation(Struct, frozen=True):
    verdict: Verdict
    steps: list[Step]


def explain(policy: Policy, call: Call, *, actor: Actor, taint: Taint = "clean") -> Explanation:
    """`decide`, with its steps. Cedar or OPA is asked; rate limits are not counted."""
    ruling = policy.ask(call, actor)
    verdict = decide(policy, call, actor=actor, taint=taint, asked=ruling)
    steps: list[Step] = []
    if ruling is not None:
        steps.append(Step(ruling.rule, "matched" if ruling.rule else "default", ruling.reason))
    else:
        ruling = _trace(policy, call, actor, steps)
    if ruling is None or verdict.reason != ruling.reason:
        steps.append(Step("", "tightened", verdict.reason))
    if verdict.advised is not None:
        steps.append(Step("", "shadow", f"in shadow mode the policy's {verdict.advised} is only recorded"))
    return Explanation(verdict, steps)


def _trace(policy: Policy, call: Call, actor: Actor, steps: list[Step]) -> Ruling | None:
    def noting(judge: Judge, rule: Rule) -> Judge:
        def judge_and_note(facts: Facts) -> Truth:
            truth = judge(facts)
            steps.append(_step(rule, truth, facts))
            return truth

        return judge_and_note

    def every_rule(plan: Plan, facts: Facts) -> Iterator[Candidate]:
        for compiled in policy.index.compiled:
            position, judge, rule, ruling = compiled.whole
            yield position, noting(judge, rule), rule, ruling

    with suppress(Exception):  # `decide` has denied the call for it
        ruling = follow_rules(policy, call, actor, every_rule)[0]
        if ruling is policy.fallback:
            steps.append(Step("", "default", ruling.reason))
        elif steps[-1].outcome == "rewritten":
            steps[-1] = Step(ruling.rule, "unjudgeable", ruling.reason)
        return ruling
    return None


def _step(rule: Rule, truth: Truth, facts: Facts) -> Step:
    permits = rule.decision == "allow"
    if isinstance(truth, str):
        return Step(rule.id, "skipped" if permits else "unjudgeable", truth)
    if not truth:
        failed = next(
            part for part in conjuncts(rule.when) if compile_condition(part, permits)(facts) is False
        )
        return Step(rule.id, "no_match", _why_not(failed, facts, permits))
    changes = [f"calls {rule.to} instead"] if rule.to else []
    changes += [f"sets {'.'.join(path)}" for path, _ in rule.set]
    changes += [f"removes {'.'.join(path)}" for path in rule.unset]
    return (
        Step(rule.id, "rewritten", ", ".join(changes))
        if changes
        else Step(rule.id, "matched", describe(rule))
    )


def _why_not(failed: Condition, facts: Facts, permits: bool) -> str:
    if isinstance(failed, Not):
        return describe_condition(failed.part)
    if isinstance(failed, Check):
        name, value = ".".join(failed.path), getter(failed.path)(facts)
        if value is None:
            return f"{name} is missing"
        script = parse(value) if failed.op == "command" and permits else None
        if isinstance(script, Script) and script.obstacle:
            return f"{name} holds {script.obstacle}"
    return f"it needs that {describe_condition(failed)}"
