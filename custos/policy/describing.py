"""Conditions in words."""

from typing import Any

import msgspec

from custos.policy.conditions import (
    ALWAYS,
    QUANTIFIERS,
    AllOf,
    AnyOf,
    Check,
    Condition,
    Not,
    OnEffects,
    Reference,
)
from custos.policy.model import Rule
from custos.policy.operators import ALL_OPERATORS
from custos.policy.patterns import is_glob


def describe(rule: Rule) -> str:
    """A rule's `when`, such as `tool is "pay" and args.amount is more than 1000`."""
    return describe_condition(rule.when)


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
    if isinstance(operand, Reference):
        return "the folder in " + ".".join(operand.path)
    return msgspec.json.format(msgspec.json.encode(operand), indent=0).decode()
