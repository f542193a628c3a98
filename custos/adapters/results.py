"""Matching the tool results in a history with the calls that were released for them."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from custos.adapters.calls import JudgedCall, ModelCall, arguments
from custos.adapters.guard import Guard
from custos.errors import InvalidInput, Unavailable
from custos.gate.flows import Flow, adrive, drive, step
from custos.gate.output import masked
from custos.gate.transport import encode
from custos.protocol.answers import Redaction

_UNCHECKED = "Custos could not check a tool's output, so it was not sent to the model"
#: Where the APIs and frameworks keep the output in a result.
_OUTPUT_FIELDS = {"content", "output", "functionResponse", "function_response"}


class ToolResult(NamedTuple):
    key: Hashable
    #: None if the call is no longer in the history.
    call: ModelCall | None
    output: Any
    error: bool = False
    #: The message or block that holds it, where secrets can be masked and a notice added.
    holder: Any = None
    #: Whether no other result has this key, so that it is known again however it is spelt.
    unique: bool = False


def expect(guard: Guard, released: Iterable[tuple[Hashable, JudgedCall]]) -> None:
    """Keep one turn's released calls until their results come. Calls without ids may share a key."""
    waiting: dict[Hashable, list[JudgedCall]] = {}
    for key, judged in released:
        waiting.setdefault(key, []).append(judged)
    for key, judged_calls in waiting.items():
        guard.note(("released", key), judged_calls)


def is_expected(guard: Guard, key: Hashable) -> bool:
    return bool(guard.noted(("released", key)))


def report(guard: Guard, results: list[ToolResult]) -> None:
    drive(reporting(guard, results))


async def areport(guard: Guard, results: list[ToolResult]) -> None:
    await adrive(reporting(guard, results))


def reporting(guard: Guard, results: list[ToolResult]) -> Flow[list[tuple[ToolResult, str]]]:
    """Record the new results, and return each result whose call was changed, with the notice of that.

    A result from before a restart has no released call, but still taints the session.
    """
    changed = []
    for result in reversed(results):  # Ids repeat, and a waiting call is for the newest.
        text = None if result.unique else result.output
        seen = ("seen", result.key, hash(text if isinstance(text, str) else _text(text)))
        waiting, known = guard.noted(("released", result.key)), guard.noted(seen)
        if waiting:
            judged = waiting.pop()
            if not (yield from judged.finishing(result.output, result.error)):
                raise Unavailable(_UNCHECKED)
            guard.note(seen, known := (judged.notice, judged.redact))
        elif known is None:
            dry_run = (yield step(guard.gate.check, *_call(result))) if guard.gate else None
            if dry_run is not None and dry_run.scan:
                yield step(guard.gate.untrusted, result.output, f"output of {_call(result)[0]}")
            guard.note(seen, known := ("", None if dry_run is None else dry_run.redact))
        notice, redact = known
        if redact and result.holder is not None:
            _mask(result.holder, redact)
        if notice:
            changed.append((result, notice))
    return changed


def _mask(holder: Any, redact: Redaction) -> None:
    fields = holder if isinstance(holder, dict) else vars(holder)
    for name in fields.keys() & _OUTPUT_FIELDS:
        fields[name] = masked(fields[name], redact)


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
