"""The effects of coding agents' tools, under each host's own names."""

from collections.abc import Mapping
from typing import Any

from custos.shell.effects import Effect


def effects_of(
    tool: str,
    args: Mapping[str, Any],
    context: Mapping[str, Any] | None = None,
    programs: Mapping[str, str] | None = None,
) -> tuple[Effect, ...]:
    """Returns what a call does. It is pure, and a tool that it does not know has one `unknown` effect."""
    return (Effect("unknown", program=tool, detail="the tool is not known"),)
