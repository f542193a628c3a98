"""The language in the plainest code: no index, no compiling, nothing shared with the engine.

A truth is True, False or None (unjudgeable). `host` and `command` have tables of their own.
"""

import fnmatch
import operator
import re


def every(truths):
    truths = list(truths)
    return False if False in truths else None if None in truths else True


def negate(truth):
    return None if truth is None else not truth


def some(truths):
    return negate(every(map(negate, truths)))


def kind(value):
    return {int: float}.get(type(value), type(value))


def resolve(path):
    kept = []
    for segment in path.split("/"):
        if segment == ".." and kept and kept[-1] != "..":
            kept.pop()
        elif segment not in ("", ".") and not (segment == ".." and path.startswith("/")):
            kept.append(segment)
    return "/" * path.startswith("/") + "/".join(kept) + "/" * (bool(kept) and path.endswith("/"))


def climbs(path):
    return resolve(path).split("/")[0] == ".."


def twice(test, value, operand):
    written = test(value, operand)
    if "/" not in operand:
        return written
    if written != test(resolve(value), resolve(operand)) or (operand.startswith("/") and climbs(value)):
        return None
    return written


def among(value, items, test):
    same = [item for item in items if kind(item) is kind(value)]
    if not same:
        return None
    return some(twice(test, value, item) for item in same) if isinstance(value, str) else value in same


def under(value, folder):
    if value.startswith("/") != folder.startswith("/") or climbs(value):
        return None
    segments = resolve(folder).rstrip("/").split("/")
    return resolve(value).split("/")[: len(segments)] == segments


ON_TEXT = {
    "prefix": lambda value, operand: twice(str.startswith, value, operand),
    "suffix": str.endswith,
    "contains": operator.contains,
    "regex": lambda value, operand: re.search(operand, value) is not None,
    "under": under,
}
ON_NUMBERS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
TYPES = {"string": str, "number": float, "boolean": bool, "array": list, "object": dict}


def apply(op, operand, value, inside_not):
    if op == "exists":
        return (value is not None) == operand
    if value is None:
        return None if inside_not or op in ("ne", "not_in") else False
    if op == "type":
        return kind(value) is TYPES[operand]
    if op in ON_TEXT:
        return ON_TEXT[op](value, operand) if isinstance(value, str) else None
    if op in ON_NUMBERS:
        return ON_NUMBERS[op](value, operand) if kind(value) is float else None
    if op in ("every", "some"):
        if not isinstance(value, list) or (op == "every" and not value):
            return None
        return (every if op == "every" else some)(satisfies(item, operand, inside_not) for item in value)
    items = operand if isinstance(operand, list) else [operand]
    truth = among(value, items, fnmatch.fnmatchcase if op == "bare" else operator.eq)
    return negate(truth) if op in ("ne", "not_in") else truth


def satisfies(value, condition, inside_not):
    operators = condition if isinstance(condition, dict) else {"bare": condition}
    return every(apply(op, operand, value, inside_not) for op, operand in operators.items())


def holds(when, tool, args, inside_not=False):
    def entry(key, condition):
        if key == "not":
            return negate(holds(condition, tool, args, True))
        if key in ("all_of", "any_of"):
            return (every if key == "all_of" else some)(
                holds(part, tool, args, inside_not) for part in condition
            )
        return satisfies(
            tool if key == "tool" else args.get(key.removeprefix("args.")), condition, inside_not
        )

    return every(entry(key, condition) for key, condition in when.items())


def evaluate(policy, tool, args, applied=()):
    """The decision, the rule, and the call as rewritten."""
    for rule in policy["rules"]:
        name, decision = rule["id"], rule["decision"]
        truth = holds(rule["when"], tool, args)
        if (
            truth is False
            or (truth is None and decision == "allow")
            or (decision == "transform" and name in applied)
        ):
            continue
        if truth is None or name in applied:
            return "deny", name, tool, args
        if decision not in ("redirect", "transform"):
            return decision, name, tool, args
        changes = {path.removeprefix("args."): value for path, value in rule.get("set", {}).items()}
        return evaluate(policy, rule.get("to", tool), args | changes, (*applied, name))
    return policy["default"], "", tool, args


def on_effect(when, fields):
    def entry(key, condition):
        if key == "not":
            return negate(on_effect(condition, fields))
        if key in ("all_of", "any_of"):
            return (every if key == "all_of" else some)(on_effect(part, fields) for part in condition)
        return satisfies(fields.get(key), condition, False) in (True, None)  # None: `ne` on an absent field

    return every(entry(key, condition) for key, condition in when.items())


def on_effects(condition, effects):
    quantifiers = {"some": some, "every": every, "none": lambda truths: negate(some(truths))}
    return every(
        quantifiers[name](on_effect(when, fields) for fields in effects) for name, when in condition.items()
    )
