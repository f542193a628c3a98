"""The language in the plainest code: no index, no compiling, nothing shared with the engine.

A truth is True, False or None (unjudgeable). `host` and `command` have tables of their own.
"""

import fnmatch
import operator
import re
from fractions import Fraction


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


def referred(op, operand, args):
    """The operator and operand that `$args.NAME` stands for. The operand is None if it can't be used."""
    operand = args.get(operand.removeprefix("$args."))
    if op == "bare" and isinstance(operand, dict):
        return op, None
    op = {"regex": "contains", "bare": "in" if isinstance(operand, list) else "eq"}.get(op, op)
    if op in ("in", "not_in"):
        fits = isinstance(operand, list) and None not in operand
    elif op in ON_TEXT:
        fits = isinstance(operand, str) and operand != ""
    else:
        fits = kind(operand) is float if op in ON_NUMBERS else operand is not None
    return op, operand if fits else None


def apply(op, operand, value, inside_not, args=None):
    if value is not None and op not in ("every", "some") and str(operand).startswith("$args."):
        op, operand = referred(op, operand, args)
        if operand is None:
            return None
        if op in ("eq", "ne") and isinstance(operand, list | dict):
            alike = None if kind(value) is not kind(operand) else value == operand
            return negate(alike) if op == "ne" else alike
        if operand == []:
            return op == "not_in"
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
        return (every if op == "every" else some)(
            satisfies(item, operand, inside_not, args) for item in value
        )
    items = operand if isinstance(operand, list) else [operand]
    truth = among(value, items, fnmatch.fnmatchcase if op == "bare" else operator.eq)
    return negate(truth) if op in ("ne", "not_in") else truth


def satisfies(value, condition, inside_not, args=None):
    operators = condition if isinstance(condition, dict) else {"bare": condition}
    return every(apply(op, operand, value, inside_not, args) for op, operand in operators.items())


def holds(when, tool, args, nots=0, permits=False, after=None):
    def entry(key, condition):
        if key == "not":
            return negate(holds(condition, tool, args, nots + 1, not permits, after))
        if key in ("all_of", "any_of"):
            return (every if key == "all_of" else some)(
                holds(part, tool, args, nots, permits, after) for part in condition
            )
        if key == "after":
            return after(condition, args, nots % 2, permits)
        value = tool if key == "tool" else args.get(key.removeprefix("args."))
        return satisfies(value, condition, nots > 0, args)

    return every(entry(key, condition) for key, condition in when.items())


def evaluate(policy, tool, args, applied=(), after=None):
    """The decision, the rule, and the call as rewritten."""
    for rule in policy["rules"]:
        name, decision = rule["id"], rule["decision"]
        truth = holds(rule["when"], tool, args, 0, decision == "allow", after)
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
        return evaluate(policy, rule.get("to", tool), args | changes, (*applied, name), after)
    return policy["default"], "", tool, args


def fold(value):
    return str(
        float(value) if isinstance(value, str) and value.isdigit() or kind(value) is float else value
    ).lower()


class Gate:
    """Keeps every call in a list, and reads all of it for each decision. Durations are like `30s`."""

    def __init__(self, policy):
        self.policy, self.calls, self.now = policy, [], 0

    def make(self, agent, session, tool, args, outcome, approved):
        def after(clause, own, begun, permits):
            same = [(a[5:], b[5:]) for a, b in clause.get("same", {}).items()]
            if session is None or any(own.get(name) is None for _, name in same):
                return None
            when = {key: part for key, part in clause.items() if key not in ("same", "within")}
            spelt = (lambda value: (kind(value), value)) if permits else fold
            return any(
                (each["agent"], each["session"]) == (agent, session)
                and (begun or each["ok"])
                and holds(when, each["tool"], each["args"]) in ((True,) if permits else (True, None))
                and all(each["args"].get(a) is not None for a, _ in same)
                and all(spelt(each["args"][a]) == spelt(own[b]) for a, b in same)
                for each in self.counted(clause.get("within"))
            )

        decision, _, tool, args = evaluate(self.policy, tool, args, (), after)
        call = {"agent": agent, "session": session, "tool": tool, "args": args, "at": self.now}
        for limit in self.policy["limits"]:
            decision = max(
                decision, self.by_limit(limit, call), key=["allow", "needs_approval", "deny"].index
            )
        held = decision == "needs_approval" and approved is None
        if decision == "allow" or held or (decision == "needs_approval" and approved):
            self.calls.append(call | {"held": held, "ok": outcome == "ok" and not held})
        return decision

    def counted(self, period):
        seconds = float("inf") if period in (None, "session") else int(period[:-1])
        return [each for each in self.calls if self.now - each["at"] < (900 if each["held"] else seconds)]

    def by_limit(self, limit, call):
        def counter(each):
            by = (
                [fold(each["args"].get(path[5:])) for path in limit["by"]]
                if "by" in limit
                else [each["agent"]]
            )
            return by + [each["session"] or "none"] * (limit["per"] == "session")

        def amount(each):
            return each["args"].get(limit["sum"][5:]) if "sum" in limit else 1

        if (applies := holds(limit["when"], call["tool"], call["args"])) is False:
            return "allow"
        if applies is None or "none" in counter(call) or kind(amount(call)) is not float or amount(call) < 0:
            return "deny"
        total = sum(
            Fraction(str(amount(each)))
            for each in (*self.counted(limit["per"]), call)
            if holds(limit["when"], each["tool"], each["args"]) and counter(each) == counter(call)
        )
        return limit["over"] if total > Fraction(str(limit["max"])) else "allow"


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
