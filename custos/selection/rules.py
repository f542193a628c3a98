"""Helpers that write rules for `DecisionPipeline.guard`. A call passes when all its rules hold."""

from typing import Any

Rule = dict[str, Any]


def field_matches(field: str, op: str, value: Any) -> Rule:
    return {"field": field, "op": op, "value": value}


def argument_matches(arg_path: str, op: str, value: Any) -> Rule:
    return field_matches(f"arguments.{arg_path}", op, value)


def high_confidence(min_: float = 0.5) -> Rule:
    return field_matches("confidence", "gte", min_)


def allow_only(*names: str) -> Rule:
    return field_matches("name", "in", list(names))


def block_only(*names: str) -> Rule:
    return field_matches("name", "nin", list(names))


def safe_tools(block: list[str] | None = None) -> Rule:
    """Refuse the tools with exactly these names."""
    return field_matches("name", "nin", block or ["delete", "exec", "rm", "drop", "shutdown"])


def require_role(role: str, field: str = "user_role") -> Rule:
    """The context must name this role."""
    return field_matches(field, "eq", role)


def rate_limit(max_calls: int, per_seconds: float = 60.0) -> Rule:
    """Fewer than `max_calls` of the Unix times in the context's `_call_times` may be this recent."""
    return field_matches("_call_times", "rate", {"max": max_calls, "window": per_seconds})


def all_of(*rules: Rule) -> Rule:
    return {"compose": "all_of", "rules": list(rules)}


def any_of(*rules: Rule) -> Rule:
    return {"compose": "any_of", "rules": list(rules)}


def not_(rule: Rule) -> Rule:
    return {"compose": "not", "rule": rule}
