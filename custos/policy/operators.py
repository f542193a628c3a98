"""The operators on one value: what operand each takes, how it reads aloud, and how it judges."""

import operator
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from custos.policy import shapes
from custos.policy.commands import PATTERN, command_judge
from custos.policy.hosts import HOST, host_judge
from custos.policy.paths import exact_judge, glob_judge, prefix_judge, under_judge
from custos.policy.patterns import REGEX, checked_glob, is_glob, regex
from custos.policy.problems import refuse
from custos.policy.shapes import KINDS, NUMBER, SCALAR, STRING, Shape, list_of, one_or_more
from custos.policy.truth import Judge, Truth, combine, joined, negate
from custos.protocol.canonical import canonical


class Operator(Struct, frozen=True):
    operand: Shape
    phrase: str
    build: Callable[[Any], Judge]


def on_text(build: Callable[[Any], Judge]) -> Callable[[Any], Judge]:
    def build_checked(operand: Any) -> Judge:
        judge = build(operand)
        return lambda value: judge(value) if isinstance(value, str) else "expected a string"

    return build_checked


def _ordered(compare: Callable[[Any, Any], bool]) -> Callable[[Any], Judge]:
    def build(limit: float) -> Judge:
        def judge(value: Any) -> Truth:
            if type(value) is int or (type(value) is float and value == value):  # NaN is in no order
                return compare(value, limit)
            return "expected a number"

        return judge

    return build


def _one_of(items: tuple[Any, ...], *, globs: bool = False) -> Judge:
    if not items:
        return lambda value: False
    by_kind: dict[str, list[Any]] = {}
    for item in items:
        by_kind.setdefault(KINDS[type(item)], []).append(item)
    expected = "expected " + " or ".join(by_kind)
    judges: dict[str | None, Judge] = {
        kind: _one_text(group, globs) if kind == KINDS[str] else frozenset(group).__contains__
        for kind, group in by_kind.items()
    }

    def judge(value: Any) -> Truth:
        same_kind = judges.get(KINDS.get(type(value)))
        return same_kind(value) if same_kind and value == value else expected

    return judge


def _one_text(texts: list[str], globs: bool) -> Judge:
    exact = [text for text in texts if not (globs and is_glob(text))]
    judges = [glob_judge(text) for text in texts if globs and is_glob(text)]
    return joined([exact_judge(exact), *judges] if exact else judges, True)


def _equal(operand: Any) -> Judge:
    if not isinstance(operand, list | dict):
        return _one_of((operand,))
    kind, exactly = KINDS[type(operand)], canonical(operand)

    def judge(value: Any) -> Truth:
        if KINDS.get(type(value)) != kind:
            return f"expected {kind}"
        if (list(value) if isinstance(value, tuple) else value) != operand:
            return False
        return canonical(value) == exactly or "expected items of the operand's types"  # Python's 1 == True

    return judge


def _opposite(build: Callable[[Any], Judge]) -> Callable[[Any], Judge]:
    def build_opposite(operand: Any) -> Judge:
        judge = build(operand)
        return lambda value: negate(judge(value))

    return build_opposite


def _has(item: Any) -> Judge:
    equal = _equal(item)

    def judge(value: Any) -> Truth:
        if isinstance(value, list | tuple):
            return combine(map(equal, value), True)
        if isinstance(value, str | dict) and isinstance(item, str):
            return item in value
        return "expected a string or a list"

    return judge


def _has_credential(wanted: bool) -> Judge:
    from custos.trust.credentials import has_credential

    return lambda value: has_credential(value) is wanted


_TYPES: dict[str, Judge] = {
    "string": lambda value: isinstance(value, str),
    "number": lambda value: type(value) in (int, float),
    "integer": lambda value: type(value) is int or (type(value) is float and value.is_integer()),
    "boolean": lambda value: isinstance(value, bool),
    "array": lambda value: isinstance(value, list | tuple),
    "object": lambda value: isinstance(value, dict),
}
_PYTHON_TYPES = {
    "str": "string",
    "float": "number",
    "int": "integer",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}


def _folder(text: str) -> str:
    if is_glob(text) or "\\" in text:
        raise refuse("a folder takes no wildcard or backslash", "write the folder alone, as /project")
    return text


_TYPE = shapes.choice(*_TYPES, *_PYTHON_TYPES).then(lambda name: _PYTHON_TYPES.get(name, name))

#: What a policy can write. `every` and `some` take a condition, so they are in `conditions`.
OPERATORS = {
    "eq": Operator(shapes.VALUE, "equals", _equal),
    "ne": Operator(shapes.VALUE, "is not", _opposite(_equal)),
    "gt": Operator(NUMBER, "is more than", _ordered(operator.gt)),
    "gte": Operator(NUMBER, "is at least", _ordered(operator.ge)),
    "lt": Operator(NUMBER, "is less than", _ordered(operator.lt)),
    "lte": Operator(NUMBER, "is at most", _ordered(operator.le)),
    "in": Operator(list_of(SCALAR), "is one of", _one_of),
    "not_in": Operator(list_of(SCALAR), "is none of", _opposite(_one_of)),
    "prefix": Operator(STRING, "starts with", on_text(prefix_judge)),
    "suffix": Operator(STRING, "ends with", on_text(lambda text: lambda value: value.endswith(text))),
    "contains": Operator(STRING, "contains", on_text(lambda text: lambda value: text in value)),
    "regex": Operator(REGEX, "matches the regex", on_text(regex)),
    "exists": Operator(shapes.BOOLEAN, "exists", lambda wanted: lambda value: wanted),
    "has_credential": Operator(shapes.BOOLEAN, "holds a credential, or none, by", _has_credential),
    "type": Operator(_TYPE, "has the type", _TYPES.__getitem__),
    "under": Operator(shapes.text(1, 4096).then(_folder), "is under", on_text(under_judge)),
    "host": Operator(one_or_more(HOST), "has the host", on_text(host_judge)),
    "command": Operator(one_or_more(PATTERN), "runs", on_text(lambda pair: command_judge(*pair))),
}

_PATTERN = SCALAR.then(checked_glob)

#: Operators that have no name in a policy: a bare scalar or list, and cascade's `contains`.
IMPLIED = {
    "is": Operator(
        shapes.either(list, list_of(_PATTERN), _PATTERN.then(lambda value: (value,))),
        "is",
        lambda items: _one_of(items, globs=True),
    ),
    "has": Operator(SCALAR, "contains", _has),
}
ALL_OPERATORS = OPERATORS | IMPLIED
