"""Conditions in words."""

from decimal import Decimal
from typing import Any

import msgspec

from custos.policy.conditions import (
    AFTER,
    ALWAYS,
    QUANTIFIERS,
    AllOf,
    AnyOf,
    Check,
    Condition,
    Not,
    OnEffects,
)
from custos.policy.model import AGENT, Amount, Limit, Rule
from custos.policy.operators import ALL_OPERATORS
from custos.policy.patterns import is_glob
from custos.policy.references import REFERS


def describe(rule: Rule) -> str:
    """A rule's `when`, such as `tool is "pay" and args.amount is more than 1000`."""
    return describe_condition(rule.when)


def describe_limit(limit: Limit) -> str:
    """Return what a limit allows, such as `at most 2000 of args.amount in 24h, for each args.customer`."""
    what = f"of {'.'.join(limit.sum)}" if limit.sum else "call" if limit.max == 1 else "calls"
    each = " and ".join("agent" if path in AGENT else ".".join(path) for path in limit.by)
    whose = f"for each {each}" if each else "for all agents together"
    return (
        f"at most {decimal(limit.max)} {what} in {duration(limit.per) if limit.per else 'a session'}, {whose}"
    )


def decimal(amount: Amount) -> str:
    """Return an amount as people write it, such as `1,250.5`."""
    return f"{Decimal(amount.numerator) / amount.denominator:,f}"


def duration(seconds: float) -> str:
    """Return a time in the units of a policy file, such as `24h` or `1h 30m`."""
    parts = []
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length and (unit != "d" or seconds >= 2 * length):
            count, seconds = divmod(seconds, length)
            parts.append(f"{count:.0f}{unit}")
    return " ".join([*parts, f"{seconds:g}s"] if seconds or not parts else parts)


def describe_condition(condition: Condition) -> str:
    if isinstance(condition, Check):
        return _check(condition, ".".join(condition.path).removeprefix("effects."))
    if isinstance(condition, OnEffects):
        how_many = "no" if condition.quantifier == "none" else condition.quantifier
        return f"for {how_many} effect ({describe_condition(condition.part)})"
    if isinstance(condition, Not):
        return f"not ({describe_condition(condition.part)})"
    if condition == ALWAYS:
        return "always"
    return (" or " if isinstance(condition, AnyOf) else " and ").join(
        f"({describe_condition(part)})" if isinstance(part, AllOf | AnyOf) else describe_condition(part)
        for part in condition.parts
    )


def _check(check: Check, subject: str) -> str:
    op, operand = check.op, check.operand
    if op == "has_credential":
        return f"{subject} holds {'a' if operand else 'no'} credential"
    if op == AFTER:
        same = [f"its {'.'.join(earlier)} is this call's {'.'.join(own)}" for earlier, own in operand.same]
        since = f"the last {duration(operand.within)}" if operand.within else "the session"
        return f"a call came in {since} ({' and '.join([describe_condition(operand.when), *same])})"
    if op == REFERS:
        phrase = ALL_OPERATORS["contains" if operand.op == "regex" else operand.op].phrase
        if not isinstance(operand.written, str):
            return f"{subject} {phrase} {_shown(operand.written)}"
        kind = "folder" if operand.op == "under" else "value"
        return f"{subject} {phrase} the {kind} in {operand.written[1:]}"
    if op == "exists":
        return f"{subject} is {'present' if operand else 'missing'}"
    if op in QUANTIFIERS:
        inner = " and ".join(_check(part, "").lstrip() for part in operand)
        return f"{op} item of {subject or 'it'} {inner}"
    phrase = "matches" if op == "is" and any(map(is_glob, operand)) else ALL_OPERATORS[op].phrase
    if op in ("is", "host", "command") and operand:
        *others, last = map(_shown, operand)
        return f"{subject} {phrase} {', '.join(others)}{' or ' if others else ''}{last}"
    return f"{subject} {phrase} {_shown(operand)}"


def _shown(operand: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(operand), indent=0).decode()
