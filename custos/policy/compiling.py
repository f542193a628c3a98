"""Conditions compiled into functions of a call's facts."""

from collections.abc import Iterator
from typing import Any

from custos.policy.conditions import QUANTIFIERS, AnyOf, Check, Condition, Not, OnEffects, Reference
from custos.policy.facts import BLOCKED, Facts, effects, getter
from custos.policy.operators import ALL_OPERATORS
from custos.policy.truth import Judge, Truth, combine, joined, negate


def compile_condition(condition: Condition, permits: bool, inside_not: bool = False) -> Judge:
    """`permits`: being true helps the call through. It starts true in an allow rule; each `not` flips it."""
    if isinstance(condition, Check):
        return _on_path(condition, permits, inside_not)
    if isinstance(condition, Not):
        inner = compile_condition(condition.part, not permits, True)
        return lambda facts: negate(inner(facts))
    if isinstance(condition, OnEffects):
        return _on_effects(condition, permits)
    parts = [compile_condition(part, permits, inside_not) for part in condition.parts]
    return joined(parts, isinstance(condition, AnyOf))


def _on_effects(condition: OnEffects, permits: bool) -> Judge:
    none, every = condition.quantifier == "none", condition.quantifier == "every"
    on_effect = compile_condition(condition.part, permits != none)

    def truths(facts: Facts) -> Iterator[Truth]:
        for effect in effects(facts):
            facts.effect = effect
            yield on_effect(facts)

    def judge(facts: Facts) -> Truth:
        truth = combine(truths(facts), not every)
        return negate(truth) if none else truth

    return judge


def _when_missing(check: Check, inside_not: bool) -> Truth:
    if check.op == "exists":
        return not check.operand
    if check.path[:1] == ("effects",):  # a field that does not apply is known to have no value
        return check.op in ("ne", "not_in")
    return "expected a value" if inside_not or check.op in ("ne", "not_in") else False


def _on_path(check: Check, permits: bool, inside_not: bool) -> Judge:
    get, name = getter(check.path), ".".join(check.path)
    missing = _when_missing(check, inside_not)
    by_reference = _by_reference(check) if isinstance(check.operand, Reference) else None
    on_value = None if by_reference else _on_value(check, permits, inside_not)

    def judge(facts: Facts) -> Truth:
        value = get(facts)
        if value is None:
            truth = missing
        elif value is BLOCKED:
            truth = "expected a mapping on the way to it"
        else:
            truth = (on_value or by_reference(facts))(value)  # type: ignore[misc]
        return truth if truth is True or truth is False else f"{name}: {truth}"

    return judge


def _by_reference(check: Check) -> Any:
    get, build = getter(check.operand.path), ALL_OPERATORS[check.op].build
    unknown = f"expected a folder in {'.'.join(check.operand.path)}"

    def judge_for(facts: Facts) -> Judge:
        folder = get(facts)
        return build(folder) if folder and isinstance(folder, str) else lambda value: unknown

    return judge_for


def _on_value(check: Check, permits: bool, inside_not: bool) -> Judge:
    if check.op not in QUANTIFIERS:
        operand = (check.operand, permits) if check.op == "command" else check.operand
        return ALL_OPERATORS[check.op].build(operand)
    on_item = joined([_on_item(part, permits, inside_not) for part in check.operand], False)
    some = check.op == "some"

    def judge(value: Any) -> Truth:
        if not isinstance(value, list | tuple):
            return "expected a list"
        if not value and not some:
            return "expected a list with at least one item"
        return combine(map(on_item, value), some)

    return judge


def _on_item(check: Check, permits: bool, inside_not: bool) -> Judge:
    missing, on_value = _when_missing(check, inside_not), _on_value(check, permits, inside_not)
    return lambda item: missing if item is None else on_value(item)
