"""A rule's `when` as a tree, and how it is read from a file."""

import operator
import re
from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import Any, Literal

from msgspec import Struct

from custos.call import RISKS, TAINTS
from custos.policy import shapes
from custos.policy.facts import PATH, Path
from custos.policy.operators import IMPLIED, OPERATORS
from custos.policy.patterns import is_glob
from custos.policy.problems import refuse
from custos.policy.references import REFERS, Reference, or_reference
from custos.policy.shapes import Shape


class Check(Struct, frozen=True):
    """One operator on one path. The operand of `every` and `some` is a tuple of checks without a path."""

    path: Path
    op: str
    operand: Any


class After(Struct, frozen=True):
    """The operand of `after`. `same` pairs a path in the earlier call with one in the call being judged."""

    when: "Condition"
    same: tuple[tuple[Path, Path], ...] = ()
    within: float | None = None


class AllOf(Struct, frozen=True):
    parts: tuple["Condition", ...]


class AnyOf(Struct, frozen=True):
    parts: tuple["Condition", ...]


class Not(Struct, frozen=True):
    part: "Condition"


class OnEffects(Struct, frozen=True):
    """Some, every or none of a call's effects meet `part`, whose paths are like `("effects", "kind")`."""

    quantifier: Literal["some", "every", "none"]
    part: "Condition"


Condition = Check | AllOf | AnyOf | Not | OnEffects

ALWAYS = AllOf(())
AFTER = "after"
QUANTIFIERS = ("every", "some")
ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}

RISK = shapes.either(int, shapes.whole(0, 4).then(RISKS.__getitem__), shapes.choice(*RISKS))


def conjuncts(condition: Condition) -> tuple[Condition, ...]:
    """The parts that must all hold."""
    return condition.parts if isinstance(condition, AllOf) else (condition,)


def all_of(parts: Any) -> Condition:
    flat = tuple(conjunct for part in parts for conjunct in conjuncts(part))
    return flat[0] if len(flat) == 1 else AllOf(flat)


def checks(condition: Condition) -> Iterator[Check]:
    if isinstance(condition, Check):
        yield condition
    else:
        for part in (condition.part,) if isinstance(condition, Not | OnEffects) else condition.parts:
            yield from checks(part)


def paths_read(condition: Condition) -> Iterator[Path]:
    """Yield each path whose value the condition depends on."""
    for check in checks(condition):
        if check.path:
            yield check.path
        if check.op == REFERS:
            yield from check.operand.paths
        elif check.op in QUANTIFIERS:
            yield from paths_read(AllOf(check.operand))
        elif check.op == AFTER:
            yield ("session",)
            yield from paths_read(check.operand.when)
            yield from chain(*check.operand.same)


def operator_of(check: Check) -> str:
    """Return the operator as the policy names it."""
    return check.operand.op if check.op == REFERS else check.op


def _named(name: str, read: shapes.Reader) -> Shape:
    """A shape that holds itself, by way of the schema's `$defs`."""
    return Shape(read, {"$ref": f"#/$defs/{name}"})


def _value_tests(operands: dict[str, Shape], bare: Shape) -> Shape:
    """What follows a path, read as (operator, operand) pairs."""

    def pairs(found: dict[str, Any]) -> list[tuple[str, Any]]:
        if not found:
            raise refuse("the condition is empty", "name an operator, such as `exists: true`")
        return list(found.items())

    named = shapes.record(operands, what="operator").then(pairs)
    named = Shape(named.read, {**named.schema, "minProperties": 1})
    return shapes.either(dict, named, bare.then(lambda items: [("is", items)]))


def _item_checks(value: Any) -> tuple[Check, ...]:
    return tuple(Check((), op, operand) for op, operand in _TESTS.read(value))


def _written_out(folder: str) -> str:
    if folder.startswith("$"):
        raise refuse("`$` starts a path in the call", "write the folder out, or $context.NAME")
    return folder


_LITERALS = {name: op.operand for name, op in OPERATORS.items()}
_LITERALS["under"] = _LITERALS["under"].then(_written_out)
_OPERANDS = {
    name: or_reference(name, literal).about(f"The value {OPERATORS[name].phrase} this.")
    for name, literal in _LITERALS.items()
}
_OPERANDS |= {name: _named("condition", _item_checks) for name in QUANTIFIERS}
_TESTS = _value_tests(_OPERANDS, or_reference("is", IMPLIED["is"].operand)).then(
    lambda pairs: [(REFERS if isinstance(operand, Reference) else op, operand) for op, operand in pairs]
)


def _level_tests(key: str, levels: tuple[str, ...], level: Shape) -> Shape:
    """What follows `risk` or `taint`, whose names are ordered."""

    def check(op: str, operand: Any) -> Check:
        if op in ORDERINGS:
            limit = levels.index(operand)
            op, operand = "in", tuple(name for at, name in enumerate(levels) if ORDERINGS[op](at, limit))
        return Check((key,), op, operand)

    operands = dict.fromkeys(("eq", "ne", *ORDERINGS), level)
    operands |= dict.fromkeys(("in", "not_in"), shapes.list_of(level))
    tests = _value_tests(operands, shapes.one_or_more(level))
    return tests.then(lambda pairs: all_of(check(*pair) for pair in pairs))


def _group_check(op: str, operand: Any) -> Check:
    """A bare name after `user.groups` asks whether the user is in that group."""
    if (operand.op if op == REFERS else op) == "is":
        op, operand = "some", (Check((), op, operand),)
    return Check(("user", "groups"), op, operand)


def _entry(key: str, value: Any) -> Condition:
    if key in _SPECIAL_KEYS:
        return _SPECIAL_KEYS[key].read(value)
    path = shapes.read_key(PATH.read, key)
    return all_of(Check(path, op, operand) for op, operand in _TESTS.read(value))


def _when(value: Any) -> Condition:
    return all_of(shapes.read_each(shapes.MAPPING.read(value).items(), _entry))


def _not_empty(condition: Condition) -> Condition:
    if condition == ALWAYS:
        raise refuse("the condition is empty", "add a path, or remove it")
    return condition


def _composites(inner: Shape) -> dict[str, Shape]:
    return {
        "all_of": shapes.list_of(inner, may_be_empty=False).then(all_of),
        "any_of": shapes.list_of(inner, may_be_empty=False).then(AnyOf),
        "not": inner.then(Not),
        "not_": inner.then(Not),
    }


def _effect_field(name: str, values: tuple[str, ...]) -> Shape:
    """What follows a field of an effect. `values` lists all that it can be, where they are few."""
    tests = _TESTS
    if values:
        value = shapes.choice(*values)
        operands = {"eq": value, "ne": value, "in": shapes.list_of(value), "not_in": shapes.list_of(value)}
        tests = _value_tests(operands | {"exists": shapes.BOOLEAN}, shapes.one_or_more(value))
    return tests.then(lambda pairs: all_of(Check(("effects", name), *pair) for pair in pairs))


@cache
def _effect_shape() -> Shape:
    from custos import shell  # only a policy that speaks of effects pays for this import

    listed = {"kind": shell.KINDS, "place": shell.PLACES, "label": shell.LABELS}
    fields = {name: _effect_field(name, listed.get(name, ())) for name in shell.FIELDS}
    entries = shapes.record(fields | _composites(_EFFECT), what="field of an effect")
    return entries.then(lambda found: _not_empty(all_of(found.values())))


_EFFECT = _named("effect", lambda value: _effect_shape().read(value))
_EFFECTS = shapes.record(dict.fromkeys(("some", "every", "none"), _EFFECT)).then(
    lambda found: _not_empty(all_of(OnEffects(*entry) for entry in found.items()))
)

WHEN = _named("when", _when)
_OF_AFTER = {
    "same": shapes.mapping_of(PATH, PATH).about("A path in the earlier call, and its equal in this call."),
    "within": shapes.DURATION.about("How long ago at most. The whole session when absent."),
}


def _after(value: Any) -> Condition:
    entries = shapes.MAPPING.read(value)
    own = shapes.record(_OF_AFTER).read({key: entries[key] for key in _OF_AFTER if key in entries})
    when = _when({key: entry for key, entry in entries.items() if key not in own})
    if when == ALWAYS:
        raise refuse("`after` does not say which earlier call it means", "add `tool: NAME`")
    if any(check.op == AFTER for check in checks(when)):
        raise refuse(
            "`after` can't hold another `after`", "put that on the rule that allows the earlier call"
        )
    return Check((AFTER,), AFTER, After(when, tuple(sorted(own.get("same", ()))), own.get("within")))


_SPECIAL_KEYS = {
    **_composites(WHEN.then(_not_empty)),
    AFTER: _named(AFTER, _after).about("Such a call came earlier in this session."),
    "effects": _EFFECTS.about("What a shell line or a coding agent's tool does."),
    "risk": _level_tests("risk", RISKS, RISK),
    "taint": _level_tests("taint", TAINTS, shapes.choice(*TAINTS)),
    "user.groups": _TESTS.then(lambda pairs: all_of(_group_check(*pair) for pair in pairs)),
}


def definitions() -> dict[str, Any]:
    """Return the JSON Schema of each shape that holds itself."""
    other_paths = re.sub(r"\|(risk|taint)\b", "", PATH.schema["pattern"])
    when = {
        "type": "object",
        "properties": {name: shape.schema for name, shape in _SPECIAL_KEYS.items()},
        "patternProperties": {other_paths: {"$ref": "#/$defs/condition"}},
        "additionalProperties": False,
    }
    of_after = {name: shape.schema for name, shape in (_SPECIAL_KEYS | _OF_AFTER).items()}
    after = when | {"properties": of_after}
    return {"condition": _TESTS.schema, "effect": _effect_shape().schema, "when": when, AFTER: after}


def exact_texts(check: Condition) -> tuple[str, ...] | None:
    """The only strings for which `check` is not false, where it lists them."""
    if not isinstance(check, Check) or check.op not in ("is", "eq", "in"):
        return None
    items = (check.operand,) if check.op == "eq" else check.operand
    exact = all(type(i) is str and "/" not in i and not (check.op == "is" and is_glob(i)) for i in items)
    return items if exact else None
