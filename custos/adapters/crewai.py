"""CrewAI. Its hooks are global, so one gate covers every crew, agent and delegation in the process."""

import logging
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Self

from crewai.flow.flow_context import current_flow_id
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.string_utils import sanitize_tool_name

from custos.adapters.guard import Guard, current, holding
from custos.adapters.permits import WITHHELD, Ask, Permit, as_is
from custos.adapters.seams import intercept
from custos.errors import InvalidInput
from custos.gate import Gate

_dispatch = import_module("crewai.hooks.dispatch")
_FAULT = "Custos could not judge this call. The tool did not run."
_ERROR_TEXTS = ("Error executing tool: ", "Tool not found")


@dataclass
class _Call:
    """One call, between its two hooks."""

    #: The dict that both hooks are given, and by which the second knows the call.
    given: dict[str, Any]
    tool: Any
    permit: Permit | None = None
    #: What the model gets when CrewAI is kept from running the tool.
    answer: str = _FAULT
    failure: Exception | None = None
    stack: ExitStack = field(default_factory=ExitStack)


_call: ContextVar[_Call | None] = ContextVar("custos_crewai_call", default=None)


class GuardedCrews:
    """In force until `close`, or the end of its `with` block."""

    active: "GuardedCrews | None" = None

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    def close(self) -> None:
        if GuardedCrews.active is self:
            GuardedCrews.active = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def before(self, context: Any) -> bool:
        call = _Call(context.tool_input, context.tool)
        call.stack.enter_context(holding(_call, call))
        try:
            return self._admit(call, context)
        except Exception as fault:  # CrewAI would swallow it and run the tool.
            logging.getLogger("custos").warning("a tool call is refused after a %s", type(fault).__name__)
            return False

    def _admit(self, call: _Call, context: Any) -> bool:
        owner = context.crew or context.agent
        guard = self._guard.now(current_flow_id.get() or getattr(owner, "id", None))
        # A delegated task is written by a model, and is not among the crew's own.
        guard.hear(task.description for task in getattr(context.crew, "tasks", ()) if task is context.task)
        own = getattr(context.task, "tools", None) or getattr(context.agent, "tools", None) or ()
        tools = {sanitize_tool_name(tool.name): tool for tool in own}
        (permit,) = guard.admit([Ask(context.tool_name, context.tool_input, tools)])
        if permit.refusal or permit.tool != context.tool_name:
            call.answer = str(permit.run(lambda _: _redirected(tools[permit.tool], permit, call), str, as_is))
            return False
        if permit.changed:
            call.given.clear()
            call.given.update(permit.args)
        call.stack.enter_context(guard.running())
        call.permit = permit
        return True

    def after(self, context: Any) -> str | None:
        call = _call.get()
        if call is None or call.given is not context.tool_input:
            return None  # An earlier hook blocked it.
        call.stack.close()
        if call.permit is None:
            return call.answer
        raw = context.raw_tool_result
        failed = bool(call.failure) or isinstance(raw, ToolFailure)
        failed |= isinstance(raw, str) and raw.startswith(_ERROR_TEXTS)
        try:
            return None if call.permit.finish(context.tool_result, failed) else WITHHELD
        except Exception:
            return WITHHELD


def _redirected(tool: Any, permit: Permit, call: _Call) -> Any:
    call.answer = f"{permit.tool}, to which Custos redirected this call, failed."
    return tool.run(**permit.args)


def guard_crews(gate: Gate, *, vouch: bool = True) -> GuardedCrews:
    """Gate every CrewAI tool call in this process. A flow, or else a crew, is a session."""
    if GuardedCrews.active:
        raise InvalidInput("CrewAI already has a gate; close that one first")
    GuardedCrews.active = GuardedCrews(Guard(gate, vouch=vouch))
    return GuardedCrews.active


@intercept(_dispatch, "_resolve_hooks")
def _hooks(resolve: Any, point: Any) -> list[Any]:
    """Ours stand next to the tool, so no other hook changes a released call. Clearing hooks leaves them."""
    hooks, guarded = resolve(point), GuardedCrews.active
    if guarded is None and (enclosing := current(None)):
        guarded = GuardedCrews(enclosing)
    if guarded and point == _dispatch.InterceptionPoint.PRE_TOOL_CALL:
        return [*hooks, guarded.before]
    if guarded and point == _dispatch.InterceptionPoint.POST_TOOL_CALL:
        return [guarded.after, *hooks]
    return hooks


# With a model that writes its calls as text, CrewAI runs a failing tool up to six times between one pair of
# hooks, and ignores arguments that a hook adds to a call that had none.


def _released(tool: Any) -> _Call | None:
    call = _call.get()
    if call is None or call.permit is None or call.tool is not tool:
        return None
    if call.failure:
        raise call.failure
    return call


@intercept(CrewStructuredTool, "invoke")
def _invoke(invoke: Any, tool: Any, input: Any, *given: Any, **named: Any) -> Any:
    if (call := _released(tool)) is None:
        return invoke(tool, input, *given, **named)
    try:
        return invoke(tool, input or call.given, *given, **named)
    except Exception as failure:
        call.failure = failure
        raise


@intercept(CrewStructuredTool, "ainvoke")
async def _ainvoke(invoke: Any, tool: Any, input: Any, *given: Any, **named: Any) -> Any:
    if (call := _released(tool)) is None:
        return await invoke(tool, input, *given, **named)
    try:
        return await invoke(tool, input or call.given, *given, **named)
    except Exception as failure:
        call.failure = failure
        raise
