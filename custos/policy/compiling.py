"""Conditions compiled into functions of a call's facts."""

from collections.abc import Callable, Iterator
from typing import Any

from custos.links import MAX_PATH
from custos.policy.conditions import QUANTIFIERS, AnyOf, Check, Condition, Not, OnEffects, Reference
from custos.policy.facts import BLOCKED, Facts, Path, effects, getter
from custos.policy.operators import ALL_OPERATORS
from custos.policy.text_conditions import text_conditions, text_judge, under
from custos.policy.truth import Judge, Truth, combine, joined, negate

ValueJudge = Callable[[Any, Facts], Truth]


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
    plain = _plain(check, check.path, permits)
    on_value = None if plain else _with_facts(check, check.path, permits, inside_not)

    def judge(facts: Facts) -> Truth:
        value = get(facts)
        if value is None:
            truth = missing
        elif value is BLOCKED:
            truth = "expected a mapping on the way to it"
        else:
            truth = plain(value) if plain else on_value(value, facts)  # type: ignore[misc]
        return truth if truth is True or truth is False else type(truth)(f"{name}: {truth}")

    return judge


def _plain(check: Check, subject: Path, permits: bool) -> Judge | None:
    """Return a judge that needs nothing but the value, if the check has one."""
    if (
        check.op in QUANTIFIERS
        or _has_text(check)
        or isinstance(check.operand, Reference)
        or text_conditions(check, subject)
    ):
        return None
    return ALL_OPERATORS[check.op].build((check.operand, permits) if check.op == "command" else check.operand)


def _on_value(check: Check, subject: Path, permits: bool, inside_not: bool) -> ValueJudge:
    if plain := _plain(check, subject, permits):
        return lambda value, facts: plain(value)
    return _with_facts(check, subject, permits, inside_not)


def _with_facts(check: Check, subject: Path, permits: bool, inside_not: bool) -> ValueJudge:
    """Compile a check whose answer can depend on the rest of the call, such as its `context.cwd`."""
    if check.op in QUANTIFIERS:
        return _on_list(check, subject, permits, inside_not)
    if _has_text(check):
        return _on_text_or_list(check, subject)
    if isinstance(check.operand, Reference):
        return _under_reference(check.operand.path)
    on_other, on_text = (
        ALL_OPERATORS[check.op].build(check.operand),
        text_judge(text_conditions(check, subject)),
    )
    if check.op in ("ne", "not_in"):
        return lambda value, facts: negate(on_text(value, facts)) if type(value) is str else on_other(value)
    return lambda value, facts: on_text(value, facts) if type(value) is str else on_other(value)


def _has_text(check: Check) -> bool:
    return check.op == "has" and isinstance(check.operand, str)


def _on_text_or_list(check: Check, subject: Path) -> ValueJudge:
    """Compile cascade's `contains`, which looks for a part of a string, or for an item of a list."""
    part, item = (_on_value(Check((), op, check.operand), subject, False, True) for op in ("contains", "eq"))
    on_other = ALL_OPERATORS["has"].build(check.operand)

    def judge(value: Any, facts: Facts) -> Truth:
        if isinstance(value, list | tuple):
            return combine((item(one, facts) for one in value), True)
        return part(value, facts) if isinstance(value, str) else on_other(value)

    return judge


def _under_reference(path: Path) -> ValueJudge:
    get, unknown = getter(path), f"expected a folder in {'.'.join(path)}"

    def judge(value: Any, facts: Facts) -> Truth:
        folder = get(facts)
        if not isinstance(folder, str) or not 0 < len(folder) <= MAX_PATH:
            return unknown
        return under(folder).judge(value, facts) if isinstance(value, str) else "expected a string"

    return judge


def _on_list(check: Check, subject: Path, permits: bool, inside_not: bool) -> ValueJudge:
    parts = [
        (_when_missing(part, inside_not), _on_value(part, subject, permits, inside_not))
        for part in check.operand
    ]
    some = check.op == "some"

    def on_item(item: Any, facts: Facts) -> Truth:
        return combine((missing if item is None else part(item, facts) for missing, part in parts), False)

    def judge(value: Any, facts: Facts) -> Truth:
        if not isinstance(value, list | tuple):
            return "expected a list"
        if not value and not some:
            return "expected a list with at least one item"
        return combine((on_item(item, facts) for item in value), some)

    return judge
