"""Matching the tool results in a history with the permits that were given for them."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from custos.adapters.guard import Guard
from custos.adapters.permits import Ask, Permit, arguments
from custos.adapters.steps import Steps, atake, step, take
from custos.errors import InvalidInput, Unavailable
from custos.gate.link import encode

_UNCHECKED = "Custos could not check a tool's output, so it was not sent to the model"


class ToolResult(NamedTuple):
    key: Hashable
    #: None if the call is no longer in the history.
    call: Ask | None
    output: Any
    error: bool = False


def expect(guard: Guard, released: Iterable[tuple[Hashable, Permit]]) -> None:
    """Keep one turn's permits until their results come. Calls without ids may share a key."""
    waiting: dict[Hashable, list[Permit]] = {}
    for key, permit in released:
        waiting.setdefault(key, []).append(permit)
    for key, permits in waiting.items():
        guard.note(("permits", key), permits)


def report(guard: Guard, results: list[ToolResult]) -> None:
    """Record the new results. One from before a restart has no permit, but still taints the session."""
    take(_reporting(guard, results))


async def areport(guard: Guard, results: list[ToolResult]) -> None:
    await atake(_reporting(guard, results))


def is_expected(guard: Guard, key: Hashable) -> bool:
    return bool(guard.noted(("permits", key)))


def _reporting(guard: Guard, results: list[ToolResult]) -> Steps[None]:
    for result, permit in _unreported(guard, results):
        if permit:
            if not (yield step(permit.finish, result.output, result.error)):
                raise Unavailable(_UNCHECKED)
        elif guard.gate and (yield step(guard.gate.check, *_call(result))).scan:
            yield step(guard.gate.untrusted, result.output, f"output of {_call(result)[0]}")


def _unreported(guard: Guard, results: list[ToolResult]) -> Iterator[tuple[ToolResult, Permit | None]]:
    for result in reversed(results):  # Ids repeat, and a waiting permit is for the newest.
        text = result.output if isinstance(result.output, str) else _text(result.output)
        seen = ("seen", result.key, hash(text))
        waiting = guard.noted(("permits", result.key))
        if waiting or not guard.noted(seen):
            yield result, waiting.pop() if waiting else None
            guard.note(seen, True)


def _text(output: Any) -> object:
    try:
        return encode(output)
    except (TypeError, InvalidInput):
        return repr(output)


def _call(result: ToolResult) -> tuple[str, dict[str, Any]]:
    if result.call is None:
        return "an earlier call", {}
    try:
        return result.call.tool, arguments(result.call.args)
    except InvalidInput:
        return result.call.tool, {}
