"""Decisions from what a ledger record holds, which is no arguments. It never guesses."""

from collections.abc import Iterator

from msgspec.structs import replace

from custos.call import Actor, Call, RiskName, Taint
from custos.policy.compiling import compile_condition
from custos.policy.conditions import AnyOf, Check, Condition, Not, OnEffects, paths_read
from custos.policy.deciding import conclude, follow_rules
from custos.policy.facts import Facts
from custos.policy.index import Candidate, Plan
from custos.policy.model import Verdict
from custos.policy.policy import Policy

_RECORDED = frozenset({"tool", "actor", "server", "session", "risk", "taint"})
_OF_A_TOOL = frozenset({"tool", "actor", "server"})
# Truths as numbers, so that AND is `min` and OR is `max`.
_FALSE, _UNJUDGEABLE, _TRUE = 0, 1, 2


class _Depends(Exception):
    pass


def decide_without_args(
    policy: Policy,
    *,
    tool: str,
    actor: Actor,
    server: str | None = None,
    risk: RiskName | None = None,
    taint: Taint = "clean",
    session: str | None = None,
) -> Verdict | None:
    """The verdict on every such call, or None if arguments, context, vouching or counts could change it.

    `risk` is taken as the caller's. The verdict's `args` are empty.
    """
    if policy.external_engine is not None:
        return None

    def candidates(plan: Plan, facts: Facts) -> Iterator[Candidate]:
        for position in sorted((*plan.own, *policy.index.general)):
            compiled = policy.index.compiled[position]
            rule = compiled.rule
            lowest, highest = _bounds(rule.when, facts, rule.decision == "allow", False)
            if highest == _FALSE or (highest == _UNJUDGEABLE and rule.decision == "allow"):
                continue
            if lowest != highest or any(len(path) > 2 for path in (*rule.unset, *dict(rule.set))):
                raise _Depends
            yield compiled.whole

    call = Call(tool, server=server, risk=risk, session=session)
    try:
        ruling, facts, declared = follow_rules(policy, call, actor, candidates, taint)
    except _Depends:
        return None
    # Trust is weighed at its mildest and at its strictest. Only if they agree is the verdict known.
    facts = replace(facts, args=call.args, referred=None)
    strictest = conclude(policy, ruling, facts, declared, taint)
    facts = replace(facts, args=dict.fromkeys(declared.targets, True), referred=None)
    call.vouched = list(declared.targets)
    mildest = conclude(policy, ruling, facts, declared, taint)
    limited = declared.max_calls_per_min or any(
        _bounds(limit.when, facts, False, False)[1] != _FALSE for limit in policy.limits
    )
    if limited and (strictest.advised or strictest.decision) != "deny":
        return None
    return (
        strictest if (strictest.decision, strictest.advised) == (mildest.decision, mildest.advised) else None
    )


def possible_rulings(policy: Policy, tool: str, server: str | None, actor: Actor) -> list[tuple[str, str]]:
    """Return each decision, with its rule, that some call of a tool could get. The default has no rule."""
    found: list[tuple[str, str]] = []
    facts = Facts(tool, {}, "high", Call(tool, server=server), actor)
    for position in sorted((*policy.index.plan(tool).own, *policy.index.general)):
        rule = policy.rules[position]
        lowest, highest = _bounds(rule.when, facts, rule.decision == "allow", False, _OF_A_TOOL)
        if highest == _TRUE:
            found.append((rule.decision, rule.id))
        if lowest == _TRUE and rule.decision != "transform":
            return found
    return [*found, (policy.default, "")]


def may_match(condition: Condition, tool: str, server: str | None) -> bool:
    """Whether a condition could hold for some call of a tool, by any agent."""
    facts = Facts(tool, {}, "high", Call(tool, server=server), Actor(""))
    return _bounds(condition, facts, False, False, _OF_A_TOOL - {"actor"})[1] == _TRUE


def _bounds(
    condition: Condition, facts: Facts, permits: bool, inside_not: bool, known: frozenset[str] = _RECORDED
) -> tuple[int, int]:
    """The lowest and the highest truth that the condition can have."""
    if isinstance(condition, OnEffects):
        return _FALSE, _TRUE
    if isinstance(condition, Check):
        if any(path[0] not in known for path in paths_read(condition)):
            return _FALSE, _TRUE
        truth = compile_condition(condition, permits, inside_not)(facts)
        found = _TRUE if truth is True else _FALSE if truth is False else _UNJUDGEABLE
        return found, found
    if isinstance(condition, Not):
        lowest, highest = _bounds(condition.part, facts, not permits, True, known)
        return _TRUE - highest, _TRUE - lowest
    parts = [_bounds(part, facts, permits, inside_not, known) for part in condition.parts] or [(_TRUE, _TRUE)]
    pick = max if isinstance(condition, AnyOf) else min
    return pick(lowest for lowest, _ in parts), pick(highest for _, highest in parts)
