"""LangChain and LangGraph: middleware, a gated `ToolNode`, and `guard_agent_output`."""

import asyncio
import copy
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.agents import AgentAction
from langchain_core.messages import ToolMessage
from langchain_core.tools import Tool
from langgraph.config import get_config
from langgraph.prebuilt import ToolNode

from custos.adapters.calls import JudgedCall, ModelCall, as_declared
from custos.adapters.errors import Ungated
from custos.adapters.guard import Guard, current
from custos.adapters.langchain_messages import (
    apply,
    hosted_in_messages,
    messages_in,
    read,
    results_in,
    said,
    tell,
    unanswered,
)
from custos.adapters.langchain_pausing import CheckpointedToolNode, call_key, pause_run
from custos.adapters.options import make_guard
from custos.adapters.patching import intercept
from custos.adapters.pausing import PausingGuard
from custos.adapters.results import expect, report, reporting
from custos.forks import memory_lock
from custos.gate import Gate
from custos.gate.flows import Flow, Invoke, Work, adrive, drive
from custos.gate.scope import holding

#: The call that the middleware has released and that no `ToolNode` has run yet.
_released: ContextVar[list[Any] | None] = ContextVar("custos_released", default=None)


class CustosMiddleware(AgentMiddleware):
    """For `create_agent(middleware=[...])`. A thread's id is its session.

    With `pause`, a held call interrupts a graph that has a checkpointer. `options` are `user`, `context`,
    `vouch`, `pipeline` and the keywords of `DecisionPipeline.guard`.
    """

    def __init__(self, gate: Gate | None = None, *, pause: bool = False, **options: Any) -> None:
        super().__init__()
        if pause and gate is not None and not options.keys() & {"pipeline", "rules"}:
            self._guard: Guard = PausingGuard(gate, **options)
        else:
            self._guard = make_guard(gate, pause=pause, **options)

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return drive(self._asking_model(request, handler))

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return await adrive(self._asking_model(request, handler))

    def _asking_model(self, request: Any, handler: Callable[[Any], Any]) -> Flow[Any]:
        """Report hosted tools at once, as the history may be shortened before the next call is judged."""
        response = yield Invoke(partial(handler, request))
        guard = self._guard.in_session(_thread(get_config()))
        yield from reporting(guard, hosted_in_messages(response.result))
        return response

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return drive(_gated(self._guard.in_session(_thread(request.runtime.config)), request, handler))

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return await adrive(_gated(self._guard.in_session(_thread(request.runtime.config)), request, handler))


def tool_node(
    tools: Iterable[Any], gate: Gate | None = None, *, node: Mapping[str, Any] | None = None, **options: Any
) -> Any:
    """A gated `ToolNode`. `node` holds its other keywords."""
    gated = CustosMiddleware(gate, **options)
    hooks = {"wrap_tool_call": gated.wrap_tool_call, "awrap_tool_call": gated.awrap_tool_call}
    return (CheckpointedToolNode if options.get("pause") else ToolNode)(list(tools), **hooks, **(node or {}))


# A `ToolNode` that runs below the middleware runs the released call, once. Anything else there is gated anew:
# a sub-agent's calls, and those that a later middleware changed or repeats.


@intercept(ToolNode, "_execute_tool_sync")
def _execute(execute: Any, node: Any, request: Any, *rest: Any) -> Any:
    guard = current(None)
    if guard is None or _was_released(request):
        return execute(node, request, *rest)
    return drive(_gated(guard, request, lambda released: execute(node, released, *rest), last=True))


@intercept(ToolNode, "_execute_tool_async")
async def _aexecute(execute: Any, node: Any, request: Any, *rest: Any) -> Any:
    guard = current(None)
    if guard is None or _was_released(request):
        return await execute(node, request, *rest)
    return await adrive(_gated(guard, request, lambda released: execute(node, released, *rest), last=True))


def _was_released(request: Any) -> bool:
    waiting = _released.get()
    return bool(waiting and waiting.pop() == _identity(request.tool_call))


def _identity(call: Any) -> tuple[Any, ...]:
    return call["id"], call["name"], call["args"]


def _gated(guard: Guard, request: Any, handler: Any, last: bool = False) -> Flow[Any]:
    turn = _Turn(guard, request)
    yield from reporting(guard, hosted_in_messages(messages_in(request.state)))
    if turn.asks:
        yield from turn.judging(guard)
    judged = turn.take((yield Work(turn.judged_calls.result, turn.awaited)))
    if judged is None:
        ask = _ask(request)
        ask.key = call_key(request) if isinstance(guard, PausingGuard) else None
        (judged,) = yield from guard.judging([ask])
    if judged.pause:
        pause_run(judged.pause)
    call, released = request.tool_call, request if judged.refusal else _with(request, judged)
    with holding(_released, [] if last else [copy.deepcopy(_identity(released.tool_call))]):
        return (
            yield from judged.running(
                lambda _: handler(released),
                partial(_refusal, call),
                partial(read, state=request.state),
                partial(tell, call["id"]),
            )
        )


class _Turn:
    """A pipeline ranks a turn's calls together, so the first call to arrive asks for all of them."""

    def __init__(self, guard: Guard, request: Any) -> None:
        messages = messages_in(request.state)
        guard.vouch_from(said(messages))
        self._call = request.tool_call
        self._calls: list[Any] = []
        self.asks: list[ModelCall] = []
        self.judged_calls: Future[list[tuple[Any, JudgedCall]]] = Future()
        message, calls = unanswered(messages) if guard.ranks else (None, [])
        if message is None or message.id is None or self._call["id"] not in [call["id"] for call in calls]:
            self.judged_calls.set_result([])
            return
        with memory_lock:
            if begun := guard.noted(key := ("ranked", message.id)):
                self.judged_calls = begun
            else:
                guard.note(key, self.judged_calls)
                self._calls, self.asks = calls, [_ask(request, call) for call in calls]

    def judging(self, guard: Guard) -> Flow[None]:
        judged_calls = []
        try:
            judged_calls = yield from guard.judging(self.asks)
        finally:
            self.judged_calls.set_result(list(zip(map(_identity, self._calls), judged_calls, strict=False)))

    async def awaited(self) -> list[tuple[Any, JudgedCall]]:
        if self.judged_calls.done():
            return self.judged_calls.result()
        return await asyncio.shield(asyncio.wrap_future(self.judged_calls))

    def take(self, judged_calls: list[tuple[Any, JudgedCall]]) -> JudgedCall | None:
        with memory_lock:
            for position, (identity, _) in enumerate(judged_calls):
                if identity == _identity(self._call):
                    return judged_calls.pop(position)[1]
        return None


def _thread(config: Any) -> Any:
    return (config.get("configurable") or {}).get("thread_id")


def _tools(request: Any) -> dict[str, Any]:
    return {tool.name: tool for tool in request.runtime.tools}


def _ask(request: Any, call: Any = None) -> ModelCall:
    call = call or request.tool_call
    tools, args = _tools(request), call["args"]
    tool = request.tool if call is request.tool_call else tools.get(call["name"])
    if isinstance(tool, Tool) and tool.args_schema is None:
        args = as_declared(args, ["__arg1"])
    return ModelCall(call["name"], args, tools)


def _with(request: Any, judged: JudgedCall) -> Any:
    tool = request.tool if judged.tool == request.tool_call["name"] else _tools(request)[judged.tool]
    return request.override(
        tool_call={**request.tool_call, "name": judged.tool, "args": judged.args}, tool=tool
    )


def _refusal(call: Any, text: str) -> Any:
    return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")


def guard_agent_output(
    output: Any, gate: Gate | None = None, *, tools: Iterable[Any] = (), **options: Any
) -> Any:
    """Leave in a model's message only the calls that may run, and add the refusals to its text.

    `output` is that message, a list that ends with it, or a dict with `messages` or `output`. It is changed
    in place and returned. A redirect may lead to one of `tools` (tools or names).
    """
    guard = make_guard(gate, **options).in_session()
    inner = output.get("messages", output.get("output")) if isinstance(output, Mapping) else output
    messages = inner if isinstance(inner, list) else [inner]
    if any(isinstance(one, AgentAction) for one in messages):
        raise Ungated("Custos gates the tool calls of an AIMessage, not an AgentAction")
    message, calls = unanswered(messages)
    results = results_in(messages)
    ran = isinstance(output, Mapping) and (output.get("intermediate_steps") or (results and not calls))
    if ran:
        warnings.warn(
            "an agent's result shows tools that have already run; to gate those, use CustosMiddleware",
            stacklevel=2,
        )
    report(guard, results + hosted_in_messages(messages))
    guard.vouch_from(said(messages))
    if calls:
        others = {getattr(tool, "name", tool) for tool in tools}
        judged_calls = guard.judge([ModelCall(call["name"], call["args"], others) for call in calls])
        expect(
            guard,
            [(call["id"], one) for call, one in zip(calls, judged_calls, strict=True) if not one.refusal],
        )
        apply(message, calls, judged_calls)
    return output
