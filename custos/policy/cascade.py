"""cascade's format, in which all rules must hold. Each becomes a rule that denies when it does not."""

from typing import Any

from custos.policy import shapes
from custos.policy.conditions import AnyOf, Check, Condition, Not, all_of
from custos.policy.describing import describe_condition
from custos.policy.facts import Path
from custos.policy.format import PROSE, SHARED, or_import
from custos.policy.operators import ALL_OPERATORS
from custos.policy.problems import Refused, refuse
from custos.policy.shapes import NAME, Shape, choice, list_of, record

_OPERATORS = {name: name for name in ("eq", "ne", "gt", "gte", "lt", "lte", "in", "regex", "exists", "type")}
_OPERATORS |= {"neq": "ne", "nin": "not_in", "contains": "has", "startswith": "prefix", "endswith": "suffix"}
_ROOTS = {"name": "tool", "arguments": "args", "confidence": "confidence", "context": "context"}
_NOTES = {"id": NAME, "name": NAME, "description": PROSE, "reason": PROSE}
_COMPOSITES = ("all_of", "any_of", "not_", "not")


def is_cascade(data: dict[str, Any]) -> bool:
    """A file without Custos' own rules that has `name:` or one of cascade's rules."""
    rules = data.get("rules")
    keys = (
        {key for rule in rules if isinstance(rule, dict) for key in rule}
        if isinstance(rules, list)
        else set()
    )
    if keys & {"decision", "when"} or data.keys() & {"default", "cedar", "opa"}:
        return False
    return "name" in data or bool(keys & {"field", "op", "compose", *_COMPOSITES})


def _path(field: str) -> Path:
    root, *rest = steps = field.split(".")
    if "" in steps or (rest and root in ("name", "confidence")):
        raise refuse("no call has this field", "write name, confidence, arguments.NAME or a context field")
    return (_ROOTS[root], *rest) if root in _ROOTS else ("context", *steps)


def _check(found: dict[str, Any]) -> Condition:
    op = _OPERATORS[found["op"]]
    value = found.get("value")
    if op == "exists" and value is None:
        value = True
    try:
        operand = ALL_OPERATORS[op].operand.read(value)
        if op == "regex":
            operand = ALL_OPERATORS[op].operand.read(f"^(?:{operand})")
    except Refused as refused:
        raise Refused(*refused.under("value")) from None
    return Check(found["field"], op, operand)


def _composite(name: str, parts: tuple[Condition, ...]) -> Condition:
    if not parts:
        raise refuse(f"`{name}` has no rules", "add `rules:`")
    if name.startswith("not") and len(parts) != 1:
        raise refuse(f"`{name}` takes one rule", "put several in `any_of` or `all_of`")
    return Not(parts[0]) if name.startswith("not") else (AnyOf if name == "any_of" else all_of)(parts)


def _keyed(found: dict[str, Any]) -> Condition:
    return all_of(_composite(name, found[name]) for name in _COMPOSITES if name in found)


def _condition(value: Any) -> Condition:
    keys = shapes.MAPPING.read(value).keys()
    return (_COMPOSED if "compose" in keys else _KEYED if keys & set(_COMPOSITES) else _LEAF).read(value)


_NESTED = Shape(_condition, {"$ref": "#/$defs/cascade_rule"})
_PARTS = shapes.one_or_more(_NESTED)
_LEAF = record(
    {"field": NAME.then(_path), "op": choice(*_OPERATORS), "value": shapes.ANYTHING, **_NOTES}, "field", "op"
).then(_check)
_KEYED = record(dict.fromkeys(_COMPOSITES, _PARTS) | _NOTES).then(_keyed)
_COMPOSED = record(
    {"compose": choice(*_COMPOSITES), "rules": _PARTS, "rule": _PARTS, **_NOTES}, "compose"
).then(lambda found: _composite(found["compose"], found.get("rules", ()) + found.get("rule", ())))

DEFINITIONS = {"cascade_rule": {"anyOf": [_LEAF.schema, _KEYED.schema, _COMPOSED.schema]}}


def _rule(value: Any) -> dict[str, Any]:
    """The keys of the equivalent rule in our format. The loader numbers it if it has no name."""
    required = _condition(value)
    return {
        "id": value.get("id") or value.get("name"),
        "when": Not(required),
        "decision": "deny",
        "reason": value.get("reason") or f"the policy requires that {describe_condition(required)}"[:2000],
        "description": value.get("description", ""),
    }


#: Keys that are kept on the `Policy` under their own names.
SETTINGS = {
    "context": shapes.MAPPING.about("Values for what a call's own context leaves out."),
    "strategy": choice("softmax", "linear", "uniform", "threshold", "ucb1"),
    "strategy_params": record(
        dict.fromkeys(("temperature", "min_score", "exploration_weight"), shapes.NUMBER)
    ),
    "top_k": shapes.whole(1),
}
POLICY = record(
    {
        "name": NAME,
        "version": shapes.SCALAR,
        **SHARED,
        "rules": list_of(or_import(Shape(_rule, _NESTED.schema))).about("All must hold."),
        **SETTINGS,
    },
    "rules",
)
