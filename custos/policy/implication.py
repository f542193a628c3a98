"""Whether one condition holds whenever another does. A yes is certain; a no may only mean unknown."""

import operator
from collections.abc import Sequence
from itertools import chain, product
from math import prod
from typing import Any

from custos.policy.conditions import (
    ORDERINGS,
    AllOf,
    AnyOf,
    Check,
    Condition,
    OnEffects,
    checks,
    conjuncts,
    operator_of,
)
from custos.policy.operators import ALL_OPERATORS
from custos.policy.patterns import glob, glob_head, is_glob

_MAX_CASES = 50
_ON_ITS_OWN = ALL_OPERATORS.keys() - {"command"}


def implies(given: Condition, given_permits: bool, then: Condition, then_permits: bool) -> bool:
    # `command` means one thing in a rule that allows and another in the rest.
    if then_permits and not given_permits and any(_has_command(check) for check in checks(then)):
        return False
    return _implies(given, then, given_permits == then_permits)


def _has_command(check: Check) -> bool:
    """Whether the check has an operator that means one thing where it permits and another elsewhere."""
    if check.op in ("every", "some"):
        return any(map(_has_command, check.operand))
    return operator_of(check) == "command"


def _implies(given: Condition, then: Condition, alike: bool) -> bool:
    if isinstance(then, AllOf):
        return all(_implies(given, part, alike) for part in then.parts)
    if isinstance(given, AnyOf):
        return all(_implies(part, then, alike) for part in given.parts)
    if isinstance(then, AnyOf):
        return any(_implies(given, part, alike) for part in then.parts)
    if isinstance(given, AllOf):
        return any(_implies(part, then, alike) for part in given.parts)
    if isinstance(given, OnEffects) and isinstance(then, OnEffects):
        narrow, wide = (then, given) if given.quantifier == "none" else (given, then)
        if given.quantifier == then.quantifier and not any(map(_has_command, checks(then))):
            return _implies(narrow.part, wide.part, alike)
    if not isinstance(given, Check) or not isinstance(then, Check):
        return repr(given) == repr(then) and (alike or not any(map(_has_command, checks(given))))
    if given.path[0] == "effects" and operator_of(given) in ("ne", "not_in"):  # true of an absent field too
        return given == then
    return given.path == then.path and _check_implies(given, then)


def _listed(check: Check) -> tuple[Any, ...] | None:
    """Every value for which the check is true, where it lists them."""
    if check.op == "in" or (check.op == "is" and not any(map(is_glob, check.operand))):
        return check.operand
    return (check.operand,) if check.op == "eq" else None


def _truths(check: Check, values: tuple[Any, ...]) -> list[Any] | None:
    if check.op not in _ON_ITS_OWN:
        return None
    return list(map(ALL_OPERATORS[check.op].build(check.operand), values))


def _check_implies(given: Check, then: Check) -> bool:
    ops, narrow, wide = (given.op, then.op), given.operand, then.operand
    if repr(given) == repr(then):  # unlike ==, this tells 1 from true
        return True
    if then.op == "exists":
        return wide and operator_of(given) != "exists"
    if values := _listed(given):
        return all(truth is True for truth in _truths(then, values) or [False])
    if given.op in ORDERINGS and then.op[:2] == given.op[:2]:
        return ORDERINGS[then.op](narrow, wide) or (narrow == wide and len(given.op) == 2)
    if ops == ("under", "under"):
        return _truths(then, (narrow,)) == [True]
    if ops in (("is", "is"), ("host", "host")):
        return all(type(item) is str and any(_glob_covers(other, item) for other in wide) for item in narrow)
    if ops == ("prefix", "is"):
        return any(_glob_covers(other, narrow + "*") for other in wide)
    if ops == ("is", "prefix"):
        return all(type(item) is str and glob_head(item).startswith(wide) for item in narrow)
    if ops == ("command", "command"):
        return all(any(other == item or _opens(other, item) for other in wide) for item in narrow)
    if ops == ("prefix", "prefix"):
        return narrow.startswith(wide)
    if ops == ("suffix", "suffix"):
        return narrow.endswith(wide)
    return then.op == "contains" and given.op in ("prefix", "suffix", "contains") and wide in narrow


def _glob_covers(wide: Any, narrow: str) -> bool:
    """The narrow glob's wildcards can only be matched by a `*`, which stands for whatever they do."""
    return wide == narrow or (type(wide) is str and "?" not in wide and glob(wide)(narrow))


def _opens(wide: str, narrow: str) -> bool:
    return wide.endswith(" *") and f"{narrow} ".startswith(wide[:-1])


def cases(condition: Condition, others: Sequence[Condition]) -> list[Condition]:
    """Split a condition by the tools that it lists, and at each number where one of `others` draws a line."""
    parts = conjuncts(condition)
    splits: list[list[tuple[Condition, ...]]] = []
    for part in parts:
        if isinstance(part, Check) and part.path == ("tool",) and part.op in ("is", "in"):
            splits.append([(Check(part.path, part.op, (name,)),) for name in part.operand])
    if path := next((p.path for p in parts if isinstance(p, Check) and p.op in ORDERINGS), None):
        on_path = (check for other in others for check in checks(other) if check.path == path)
        if lines := sorted({check.operand for check in on_path if check.op in ORDERINGS}):
            above = [(), *((Check(path, "gt", line),) for line in lines)]
            below = [*((Check(path, "lt", line),) for line in lines), ()]
            splits.append([*map(operator.add, above, below), *((Check(path, "eq", line),) for line in lines)])
    if not 1 < prod(map(len, splits)) <= _MAX_CASES:
        return []
    combined = ((*chain(*choice), *parts) for choice in product(*splits))
    return [AllOf(case) for case in combined if not is_impossible(case)]


def may_overlap(first: Condition, second: Condition) -> bool:
    """Whether some call may meet both. Here a yes may only mean unknown."""
    return not is_impossible((*conjuncts(first), *conjuncts(second)))


def _are_apart(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """Whether no name matches a glob of each list, going by how they start. Paths have other spellings."""
    items = first + second
    if len(items) > _MAX_CASES or not all(type(item) is str and "/" not in item for item in items):
        return False
    pairs = product(map(glob_head, first), map(glob_head, second))
    return not any(a.startswith(b) or b.startswith(a) for a, b in pairs)


def is_impossible(parts: Sequence[Condition]) -> bool:
    found = [part for part in parts if isinstance(part, Check)][:50]
    if any(_listed(check) == () for check in found):
        return True
    return any(a is not b and a.path == b.path and _excludes(a, b) for a in found for b in found)


def _excludes(first: Check, second: Check) -> bool:
    if first.op == "exists" and not first.operand:
        return operator_of(second) != "exists" or second.operand is True
    if first.op == second.op == "is" and _are_apart(first.operand, second.operand):
        return True
    if values := _listed(first):
        return not any(truth is True for truth in _truths(second, values) or [True])
    if first.op in ("gt", "gte") and second.op in ("lt", "lte"):
        closed = (first.op, second.op) == ("gte", "lte")
        return first.operand > second.operand or (first.operand == second.operand and not closed)
    return False
