"""Which of a server's tools a model is not to be shown."""

from collections.abc import Iterable
from typing import Any

from custos.call import Actor
from custos.mcp.tool_definitions import defining_part
from custos.policy import Policy
from custos.policy.partial import possible_rulings


def holds_injection(tool: dict[str, Any]) -> bool:
    """Whether the scanner finds an injection in what a model would read of a tool."""
    from custos.trust.scanner import scan

    return scan(defining_part(tool)).injection


def always_denied(policy: Policy | None, names: Iterable[str], server: str | None, actor: Actor) -> list[str]:
    """Return the tools that the policy denies whatever their arguments and their session."""
    if policy is None or policy.mode == "shadow" or policy.engine != "native":
        return []
    return [
        name
        for name in names
        if all(decision == "deny" for decision, _ in possible_rulings(policy, name, server, actor))
    ]
