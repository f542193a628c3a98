"""Gating `run` and `arun` of CrewAI's tools, which flows and other code call past its hooks."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

from crewai.tools import BaseTool
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.string_utils import sanitize_tool_name

from custos.adapters.calls import ModelCall, with_notice
from custos.adapters.errors import Blocked
from custos.adapters.guard import Guard
from custos.adapters.patching import for_each_subclass, intercept
from custos.gate.flows import Flow, Invoke, adrive, drive
from custos.gate.scope import holding

#: The name and arguments of a call that is released and has not reached `run` yet.
_released: ContextVar[list[tuple[str, Any]] | None] = ContextVar("custos_crewai_released", default=None)
#: The tool whose gated `run` this code is in, and the class that defines that `run`.
_running: ContextVar[tuple[Any, type]] = ContextVar("custos_crewai_running", default=(None, object))


def released_run(name: str, args: dict[str, Any]) -> AbstractContextManager[None]:
    """Return a `with` block in which one `run` of this tool with these arguments is not asked about again."""
    return holding(_released, [(sanitize_tool_name(name), args)])


def gate_direct_runs(find_guard: Callable[[], Guard | None]) -> None:
    """Gate the `run` and `arun` of every class of tool, also those that are defined later."""

    def gate_class(kind: type) -> None:
        def run(*given: Any, **named: Any) -> Any:
            return drive(_gated(find_guard(), kind, given, named))

        async def arun(*given: Any, **named: Any) -> Any:
            return await adrive(_gated(find_guard(), kind, given, named))

        for name in vars(kind).keys() & {"run", "arun"}:
            intercept(kind, name)(arun if inspect.iscoroutinefunction(getattr(kind, name)) else run)

    for_each_subclass(BaseTool, gate_class)


def _gated(guard: Guard | None, kind: type, given: tuple[Any, ...], named: dict[str, Any]) -> Flow[Any]:
    run, tool, *positional = given
    outer_tool, outer_kind = _running.get()
    is_super_call = outer_tool is tool and outer_kind is not kind
    name, waiting = sanitize_tool_name(tool.name), _released.get()
    with holding(_running, (tool, kind)):
        if guard is None or is_super_call:
            return (yield Invoke(partial(run, tool, *positional, **named)))
        if waiting and not positional and waiting[0] == (name, named):
            waiting.clear()
            return (yield Invoke(partial(run, tool, **named)))
        (judged,) = yield from guard.judging([ModelCall(name, _by_name(tool, positional) | named)])
        return (yield from judged.running(lambda _: run(tool, **judged.args), _refuse, _read, _tell))


def _by_name(tool: Any, positional: list[Any]) -> dict[str, Any]:
    parameters = inspect.signature(getattr(tool, "func", tool._run)).parameters.values()
    names = [one.name for one in parameters if one.kind < one.VAR_POSITIONAL]
    names = names if len(names) >= len(positional) else list(tool.args_schema.model_fields)
    if len(names) < len(positional):
        raise TypeError(f"{tool.name} takes {len(names)} arguments")
    return dict(zip(names, positional, strict=False))


def _refuse(text: str) -> NoReturn:
    raise Blocked(text)


def _read(result: Any) -> tuple[Any, bool]:
    return result, isinstance(result, ToolFailure)


def _tell(result: Any, notice: str) -> Any:
    """Code reads any other type than text, and it must keep its type."""
    return with_notice(result, notice) if isinstance(result, str) else result
