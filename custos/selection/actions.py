"""What `DecisionPipeline.guard` does with a tool's call when the rules refuse it."""

from collections.abc import Callable
from typing import Any

Action = dict[str, Any]


def block(reason: str = "blocked by policy") -> Action:
    """Keep the refusal, and give this reason."""
    return {"action": "block", "reason": reason}


def redirect(
    to_tool: str, transform_args: Callable[[dict[str, Any]], dict[str, Any]] | None = None
) -> Action:
    """Try another tool instead. The new call is judged by the same rules."""
    return {"action": "redirect", "to_tool": to_tool, "transform_args": transform_args}


def transform(fn: Callable[[dict[str, Any]], dict[str, Any] | None]) -> Action:
    """Try the call that `fn` makes from a copy of this one, or none. It is judged by the same rules."""
    return {"action": "transform", "fn": fn}
