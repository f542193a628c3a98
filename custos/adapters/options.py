"""The guard for an adapter that also takes the keywords of a `DecisionPipeline`."""

from typing import Any

from custos.adapters.guard import Guard
from custos.errors import InvalidInput
from custos.gate import Gate


def make_guard(gate: Gate | None, *, pipeline: Any = None, rules: Any = None, **options: Any) -> Guard:
    """Return a guard that asks `gate`, a pipeline, or both."""
    if options.pop("pause", False):
        raise InvalidInput("pause= needs LangGraph, OpenAI Agents or pydantic-ai, and no pipeline= or rules=")
    if pipeline is not None or rules is not None:
        from custos.selection.adapter_guard import SelectingGuard

        return SelectingGuard(gate, pipeline, rules=rules, **options)
    if not isinstance(gate, Gate):
        raise InvalidInput("give a Gate, or pipeline= or rules=")
    if unknown := options.keys() - {"vouch", "user", "context"}:
        raise InvalidInput(f"{min(unknown)}= needs pipeline= or rules=")
    return Guard(gate, **options)
