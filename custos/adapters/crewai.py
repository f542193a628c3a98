"""CrewAI. Its hooks are global, so one gate covers every crew, agent and delegation in the process."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any, Self

from crewai import LLM, BaseLLM, Task
from crewai.agents.agent_adapters.base_agent_adapter import BaseAgentAdapter
from crewai.agents.agent_executor import AgentExecutor
from crewai.flow.flow_context import current_flow_id, current_flow_name
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.string_utils import sanitize_tool_name

from custos.adapters.calls import FAULT, WITHHELD, JudgedCall, ModelCall, faulted, with_notice
from custos.adapters.crewai_tools import gate_direct_runs, released_run
from custos.adapters.errors import Ungated
from custos.adapters.guard import Guard, current
from custos.adapters.hosted import report_configured
from custos.adapters.patching import intercept
from custos.errors import InvalidInput
from custos.gate import Gate
from custos.gate.flows import drive
from custos.gate.scope import holding

_dispatch = import_module("crewai.hooks.dispatch")
#: Its one function only gives shape to a plan.
_PLANNER = "crewai.utilities.reasoning_handler"
_ERROR_TEXTS = ("Error executing tool: ", "Tool not found")


class _Instead(str):
    """What the model reads in place of the output of the tool that it called."""


@dataclass
class _Call:
    """One call, between its two hooks."""

    #: The dict that both hooks are given, and by which the second knows the call.
    given: dict[str, Any]
    tool: Any
    judged: JudgedCall | None = None
    #: What the model gets when CrewAI is kept from running the tool.
    answer: str = FAULT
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

    def guard_for(self, agent: Any, crew: Any) -> Guard:
        # An agent's executor is a flow too, and is new for each agent.
        executors = (AgentExecutor.__name__, type(getattr(agent, "agent_executor", None)).__name__)
        flow = None if current_flow_name.get() in executors else current_flow_id.get()
        return self._guard.in_session(flow or getattr(crew or agent, "id", None))

    def before(self, context: Any) -> bool:
        call = _Call(context.tool_input, context.tool)
        call.stack.enter_context(holding(_call, call))
        try:
            return self._admit(call, context)
        except Exception as fault:  # CrewAI would swallow it and run the tool.
            call.answer = faulted(fault)
            return False

    def _admit(self, call: _Call, context: Any) -> bool:
        guard = self.guard_for(context.agent, context.crew)
        # A delegated task is written by a model, and is not among the crew's own.
        guard.vouch_from(
            task.description for task in getattr(context.crew, "tasks", ()) if task is context.task
        )
        report_configured(guard, getattr(context.agent, "llm", None))
        own = getattr(context.task, "tools", None) or getattr(context.agent, "tools", None) or ()
        tools = {sanitize_tool_name(tool.name): tool for tool in own}
        (judged,) = guard.judge([ModelCall(context.tool_name, context.tool_input, tools)])
        if judged.refusal or judged.tool != context.tool_name:
            call.answer = str(judged.run(lambda _: _redirected(tools[judged.tool], judged, call), str))
            return False
        call.given.clear()  # Other hooks hold this dict, and may have changed it while the call waited.
        call.given.update(judged.args)
        call.stack.enter_context(released_run(context.tool_name, call.given))
        call.stack.enter_context(guard.running())
        call.judged = judged
        return True

    def after(self, context: Any) -> str | None:
        call = _call.get()
        if call is None or call.given is not context.tool_input:
            return None  # An earlier hook blocked it.
        call.stack.close()
        if call.judged is None:
            return _Instead(call.answer)
        raw = context.raw_tool_result
        failed = bool(call.failure) or isinstance(raw, ToolFailure)
        failed |= isinstance(raw, str) and raw.startswith(_ERROR_TEXTS)
        with suppress(Exception):  # CrewAI would swallow it and show the output.
            if drive(call.judged.finishing(context.tool_result, failed)):
                output, notice = call.judged.masked(context.tool_result), call.judged.notice
                if output is context.tool_result and not notice:
                    return None
                _replace_kept(context, call, output)
                return with_notice(str(output), notice) if notice else str(output)
        _replace_kept(context, call, WITHHELD)
        return _Instead(WITHHELD)


def _replace_kept(context: Any, call: _Call, output: Any) -> None:
    """A tool with `result_as_answer` has left its output with the agent, for the next task to read."""
    for kept in getattr(context.agent, "tools_results", ()):
        if kept["tool_name"] == context.tool_name and (kept["tool_args"] or {}) == call.given:
            kept["result"] = output


def _redirected(tool: Any, judged: JudgedCall, call: _Call) -> Any:
    call.answer = f"{judged.tool}, to which Custos redirected this call, failed."
    return _run_released(tool.run, judged)


def _run_released(function: Any, judged: JudgedCall) -> Any:
    with released_run(getattr(getattr(function, "__self__", None), "name", ""), judged.args):
        return function(**judged.args)


def guard_crews(gate: Gate, **options: Any) -> GuardedCrews:
    """Gate every call of a CrewAI tool in this process. A flow, or else a crew, is a session."""
    if GuardedCrews.active:
        raise InvalidInput("CrewAI already has a gate; close that one first")
    GuardedCrews.active = GuardedCrews(Guard(gate, **options))
    return GuardedCrews.active


def _in_force() -> GuardedCrews | None:
    enclosing = current(None)
    return GuardedCrews.active or (GuardedCrews(enclosing) if enclosing else None)


def _guard_for_direct_run() -> Guard | None:
    guarded = _in_force()
    return guarded.guard_for(None, None) if guarded else None


gate_direct_runs(_guard_for_direct_run)


@intercept(_dispatch, "_resolve_hooks")
def _hooks(resolve: Any, point: Any) -> list[Any]:
    """Ours stand next to the tool, so no other hook changes a released call. Clearing hooks leaves them."""
    hooks, guarded = resolve(point), _in_force()
    if guarded and point == _dispatch.InterceptionPoint.PRE_TOOL_CALL:
        return [*hooks, guarded.before]
    if guarded and point == _dispatch.InterceptionPoint.POST_TOOL_CALL:
        return [guarded.after, *hooks]
    return hooks


@intercept(AgentExecutor, "_execute_single_native_tool_call")
def _execute_call(execute: Any, executor: Any, tool_call: Any) -> Any:
    """A tool with `result_as_answer` would end the task on its refusal, which the model would never read."""
    done = execute(executor, tool_call)
    return {**done, "original_tool": None} if isinstance(done["result"], _Instead) else done


@intercept(Task, "_execute_core")
def _execute_task(execute: Any, task: Any, agent: Any, *given: Any, **named: Any) -> Any:
    _begin_task(agent or task.agent)
    return execute(task, agent, *given, **named)


@intercept(Task, "_aexecute_core")
async def _aexecute_task(execute: Any, task: Any, agent: Any, *given: Any, **named: Any) -> Any:
    _begin_task(agent or task.agent)
    return await execute(task, agent, *given, **named)


def _begin_task(agent: Any) -> None:
    """Report the agent's hosted tools now, as it may make no call and still hand on what they found."""
    _refuse_foreign(agent)
    if guarded := _in_force():
        guard = guarded.guard_for(agent, getattr(agent, "crew", None))
        report_configured(guard, getattr(agent, "llm", None))


@intercept(BaseLLM, "_emit_call_started_event")
def _begin_request(emit: Any, llm: Any, messages: Any, tools: Any = None, *given: Any, **named: Any) -> None:
    """Report the hosted tools of one request, which may belong to no task."""
    if guarded := _in_force():
        agent = named.get("from_agent")
        report_configured(guarded.guard_for(agent, getattr(agent, "crew", None)), llm, {"tools": tools})
    emit(llm, messages, tools, *given, **named)


def _refuse_foreign(agent: Any) -> None:
    """An adapted agent runs its tools in another framework, past CrewAI's hooks."""
    coworkers = getattr(getattr(agent, "crew", None), "agents", ())
    for one in (agent, *coworkers) if _in_force() else ():
        if isinstance(one, BaseAgentAdapter):
            raise Ungated(
                f"Custos can't gate the tools of a {type(one).__name__}: give an Agent that work as a tool"
            )


# A model that is given `available_functions` runs them itself, past the hooks.


@intercept(BaseLLM, "_handle_tool_execution")
def _run_function(
    run: Any,
    llm: Any,
    function_name: str,
    function_args: Any,
    available_functions: Any,
    *given: Any,
    **named: Any,
) -> Any:
    return run(
        llm, function_name, function_args, _gated(available_functions, *given, **named), *given, **named
    )


@intercept(LLM, "_handle_tool_call")
def _run_litellm_function(
    run: Any, llm: Any, tool_calls: Any, available_functions: Any = None, *given: Any, **named: Any
) -> Any:
    return run(llm, tool_calls, _gated(available_functions, *given, **named), *given, **named)


def _gated(functions: Mapping[str, Any] | None, from_task: Any = None, from_agent: Any = None) -> Any:
    if not functions or (guarded := _in_force()) is None:
        return functions
    guard = guarded.guard_for(from_agent, getattr(from_agent, "crew", None))

    def call(name: str, /, **args: Any) -> Any:
        if getattr(functions[name], "__module__", None) == _PLANNER:
            return functions[name](**args)
        return guard.run(
            ModelCall(name, args, functions),
            lambda judged: _run_released(functions[judged.tool], judged),
            str,
        )

    return {name: partial(call, name) for name in functions}


# With a model that writes its calls as text, CrewAI runs a failing tool up to six times between one pair of
# hooks, and ignores arguments that a hook adds to a call that had none.


def _released(tool: Any) -> _Call | None:
    call = _call.get()
    if call is None or call.judged is None or call.tool is not tool:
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
