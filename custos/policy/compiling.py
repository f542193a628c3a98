"""Conditions compiled into functions of a call's facts."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from custos.links import MAX_PATH
from custos.policy.conditions import AFTER, QUANTIFIERS, AnyOf, Check, Condition, Not, OnEffects, operator_of
from custos.policy.facts import BLOCKED, Facts, Path, effects, getter
from custos.policy.history import after_judge
from custos.policy.operators import ALL_OPERATORS
from custos.policy.patterns import is_glob
from custos.policy.problems import Refused
from custos.policy.references import REFERS, Missing, Reference, filler
from custos.policy.text_conditions import text_conditions, text_judge, under
from custos.policy.truth import Judge, Truth, combine, joined, negate
from custos.protocol.canonical import canonical

MAX_REFERRED_BYTES = 64 * 1024
ValueJudge = Callable[[Any, Facts], Truth]


def compile_condition(condition: Condition, permits: bool, nots: int = 0) -> Judge:
    """`permits`: being true helps the call through. It starts true in an allow rule; each `not` flips it.

    `nots` counts the `not`s around the condition.
    """
    if isinstance(condition, Check):
        if condition.op == AFTER:
            return after_judge(condition.operand, permits, nots % 2 == 1)
        return _on_path(condition, permits, nots)
    if isinstance(condition, Not):
        inner = compile_condition(condition.part, not permits, nots + 1)
        return lambda facts: negate(inner(facts))
    if isinstance(condition, OnEffects):
        return _on_effects(condition, permits)
    parts = [compile_condition(part, permits, nots) for part in condition.parts]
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


def _when_missing(check: Check, nots: int) -> Truth:
    op = operator_of(check)
    if op == "exists":
        return "expected a value" if check.op == REFERS else not check.operand
    if check.path[:1] == ("effects",):  # a field that does not apply is known to have no value
        return op in ("ne", "not_in")
    return "expected a value" if nots or op in ("ne", "not_in") else False


def _on_path(check: Check, permits: bool, nots: int) -> Judge:
    get, name = getter(check.path), ".".join(check.path)
    if check.op == REFERS and check.operand.op == "exists":
        present = _on_path(Check(check.path, "exists", True), permits, nots)
        agrees = _on_path(Check(check.operand.paths[0], "eq", True), permits, 1)
        return lambda facts: _alike(present(facts), agrees(facts))
    missing = _when_missing(check, nots)
    plain = _plain(check, check.path, permits)
    on_value = None if plain else _with_facts(check, check.path, permits, nots)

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


def _alike(first: Truth, second: Truth) -> Truth:
    return first if isinstance(first, str) else second if first else negate(second)


def _plain(check: Check, subject: Path, permits: bool) -> Judge | None:
    """Return a judge that needs nothing but the value, if the check has one."""
    if check.op in (*QUANTIFIERS, REFERS) or _has_text(check) or text_conditions(check, subject):
        return None
    return ALL_OPERATORS[check.op].build((check.operand, permits) if check.op == "command" else check.operand)


def _on_value(check: Check, subject: Path, permits: bool, nots: int) -> ValueJudge:
    if plain := _plain(check, subject, permits):
        return lambda value, facts: plain(value)
    return _with_facts(check, subject, permits, nots)


def _with_facts(check: Check, subject: Path, permits: bool, nots: int) -> ValueJudge:
    """Compile a check whose answer can depend on the rest of the call, such as its `context.cwd`."""
    if check.op in QUANTIFIERS:
        return _on_list(check, subject, permits, nots)
    if _has_text(check):
        return _on_text_or_list(check, subject)
    if check.op == REFERS:
        return _on_reference(check.operand, subject, permits, nots)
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


def _on_reference(reference: Reference, subject: Path, permits: bool, nots: int) -> ValueJudge:
    fill, names = filler(reference.written), " and ".join(map(".".join, reference.paths))
    op, written = reference.op, reference.written
    globs = [*filter(is_glob, written)] if isinstance(written, list) else []

    def compiled(operand: Any) -> ValueJudge | None:
        if op == "under":
            if not isinstance(operand, str) or not 0 < len(operand) <= MAX_PATH:
                return None
            on_text = under(operand).judge
            return lambda value, facts: on_text(value, facts) if type(value) is str else "expected a string"
        check = _as_literal(op, operand, globs)
        return _on_value(check, subject, permits, nots) if check else None

    # The same user or workspace comes with many calls.
    remembered = lru_cache(256, typed=True)(compiled)

    def filled(facts: Facts) -> ValueJudge | str:
        try:
            operand = fill(facts)
        except Missing as missing:
            return f"expected a {'folder' if op == 'under' else 'value'} in {missing}"
        if type(operand) is str and len(operand) <= MAX_PATH:
            on_value = remembered(operand)
        elif len(canonical(operand)) <= MAX_REFERRED_BYTES:
            on_value = compiled(operand)
        else:
            return f"expected at most 64 KiB in {names}"
        return (
            on_value
            or f"expected {'a folder' if op == 'under' else 'a value that the operator takes'} in {names}"
        )

    def judge(value: Any, facts: Facts) -> Truth:
        """The operand is compiled once for a call, however many items or effects are compared with it."""
        if facts.referred is None:
            facts.referred = {}
        if (on_value := facts.referred.get(filled)) is None:
            on_value = facts.referred[filled] = filled(facts)
        return on_value if isinstance(on_value, str) else on_value(value, facts)

    return judge


def _as_literal(op: str, operand: Any, globs: list[str]) -> Check | None:
    """Return the check that takes a call's value literally, or None. `globs` are the rule's own."""
    operand = list(operand) if isinstance(operand, tuple) else operand
    items = operand if isinstance(operand, list) else [operand]
    if op == "regex":
        op = "contains"
    elif op == "is" and not globs:
        op, operand = "in", items
    elif op in ("is", "host", "command") and any(is_glob(item) and item not in globs for item in items):
        return None
    if operand == "" and op in ("prefix", "suffix", "contains"):  # every text would match
        return None
    try:
        return Check((), op, ALL_OPERATORS[op].operand.read(operand))
    except Refused:
        return None


def _on_list(check: Check, subject: Path, permits: bool, nots: int) -> ValueJudge:
    parts = [(_when_missing(part, nots), _on_value(part, subject, permits, nots)) for part in check.operand]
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
