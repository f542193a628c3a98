"""LangChain and LangGraph: middleware, a gated `ToolNode`, and `guard_agent_output`."""

import asyncio
import copy
import threading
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
from langgraph.prebuilt import ToolNode

from custos.adapters.guard import Guard, Ungated, current, holding
from custos.adapters.langchain_messages import apply, messages_in, read, results_in, said, unanswered
from custos.adapters.patching import intercept
from custos.adapters.permits import Ask, Permit, as_declared
from custos.adapters.results import expect, report
from custos.gate import Gate

#: The call that the middleware has released and that no `ToolNode` has run yet.
_released: ContextVar[list[Any] | None] = ContextVar("custos_released", default=None)
_turns_lock = threading.Lock()


class CustosMiddleware(AgentMiddleware):
    """For `create_agent(middleware=[...])`. A thread's id is its session.

    `options` are `vouch`, `pipeline`, `rules` and the other keywords of `DecisionPipeline.guard`.
    """

    def __init__(self, gate: Gate | None = None, **options: Any) -> None:
        super().__init__()
        self._guard = Guard(gate, **options)

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return _gated(self._guard.now(_thread(request)), request, handler)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return await _agated(self._guard.now(_thread(request)), request, handler)


def tool_node(
    tools: Iterable[Any], gate: Gate | None = None, *, node: Mapping[str, Any] | None = None, **options: Any
) -> Any:
    """A gated `ToolNode`. `node` holds its other keywords."""
    gated = CustosMiddleware(gate, **options)
    hooks = {"wrap_tool_call": gated.wrap_tool_call, "awrap_tool_call": gated.awrap_tool_call}
    return ToolNode(list(tools), **hooks, **(node or {}))


# A `ToolNode` that runs below the middleware runs the released call, once. Anything else there is gated anew:
# a sub-agent's calls, and those that a later middleware changed or repeats.


@intercept(ToolNode, "_execute_tool_sync")
def _execute(execute: Any, node: Any, request: Any, *rest: Any) -> Any:
    guard = current(None)
    if guard is None or _was_released(request):
        return execute(node, request, *rest)
    return _gated(guard, request, lambda released: execute(node, released, *rest), last=True)


@intercept(ToolNode, "_execute_tool_async")
async def _aexecute(execute: Any, node: Any, request: Any, *rest: Any) -> Any:
    guard = current(None)
    if guard is None or _was_released(request):
        return await execute(node, request, *rest)
    return await _agated(guard, request, lambda released: execute(node, released, *rest), last=True)


def _was_released(request: Any) -> bool:
    waiting = _released.get()
    return bool(waiting and waiting.pop() == _identity(request.tool_call))


def _identity(call: Any) -> tuple[Any, ...]:
    return call["id"], call["name"], call["args"]


def _gated(guard: Guard, request: Any, handler: Any, last: bool = False) -> Any:
    def execute(permit: Permit) -> Any:
        released = _with(request, permit)
        with holding(_released, [] if last else [copy.deepcopy(_identity(released.tool_call))]):
            return handler(released)

    turn = _Turn(guard, request)
    if turn.asks:
        turn.settle(guard.admit)
    permit = turn.take(turn.permits.result()) or guard.admit([_ask(request)])[0]
    return permit.run(execute, partial(_refusal, request.tool_call), partial(read, state=request.state))


async def _agated(guard: Guard, request: Any, handler: Any, last: bool = False) -> Any:
    async def execute(permit: Permit) -> Any:
        released = _with(request, permit)
        with holding(_released, [] if last else [copy.deepcopy(_identity(released.tool_call))]):
            return await handler(released)

    turn = _Turn(guard, request)
    if turn.asks:
        await turn.asettle(guard.aadmit)
    permit = turn.take(await turn.awaited()) or (await guard.aadmit([_ask(request)]))[0]
    return await permit.arun(
        execute, partial(_refusal, request.tool_call), partial(read, state=request.state)
    )


class _Turn:
    """A pipeline ranks a turn's calls together, so the first call to arrive asks for all of them."""

    def __init__(self, guard: Guard, request: Any) -> None:
        messages = messages_in(request.state)
        guard.hear(said(messages))
        self._call = request.tool_call
        self._calls: list[Any] = []
        self.asks: list[Ask] = []
        self.permits: Future[list[tuple[Any, Permit]]] = Future()
        message, calls = unanswered(messages) if guard.pipeline else (None, [])
        if message is None or message.id is None or self._call["id"] not in [call["id"] for call in calls]:
            self.permits.set_result([])
            return
        with _turns_lock:
            if begun := guard.noted(key := ("ranked", message.id)):
                self.permits = begun
            else:
                guard.note(key, self.permits)
                self._calls, self.asks = calls, [_ask(request, call) for call in calls]

    def settle(self, admit: Callable[[list[Ask]], list[Permit]]) -> None:
        permits = []
        try:
            permits = admit(self.asks)
        finally:
            self._publish(permits)

    async def asettle(self, admit: Callable[[list[Ask]], Any]) -> None:
        permits = []
        try:
            permits = await admit(self.asks)
        finally:
            self._publish(permits)

    def _publish(self, permits: list[Permit]) -> None:
        self.permits.set_result(list(zip(map(_identity, self._calls), permits, strict=False)))

    async def awaited(self) -> list[tuple[Any, Permit]]:
        if self.permits.done():
            return self.permits.result()
        return await asyncio.shield(asyncio.wrap_future(self.permits))

    def take(self, permits: list[tuple[Any, Permit]]) -> Permit | None:
        with _turns_lock:
            for position, (identity, _) in enumerate(permits):
                if identity == _identity(self._call):
                    return permits.pop(position)[1]
        return None


def _thread(request: Any) -> Any:
    return (request.runtime.config.get("configurable") or {}).get("thread_id")


def _tools(request: Any) -> dict[str, Any]:
    return {tool.name: tool for tool in request.runtime.tools}


def _ask(request: Any, call: Any = None) -> Ask:
    call = call or request.tool_call
    tools, args = _tools(request), call["args"]
    tool = request.tool if call is request.tool_call else tools.get(call["name"])
    if isinstance(tool, Tool) and tool.args_schema is None:
        args = as_declared(args, ["__arg1"])
    return Ask(call["name"], args, tools)


def _with(request: Any, permit: Permit) -> Any:
    if not permit.changed:
        return request
    tool = request.tool if permit.tool == request.tool_call["name"] else _tools(request)[permit.tool]
    return request.override(
        tool_call={**request.tool_call, "name": permit.tool, "args": permit.args}, tool=tool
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
    guard = Guard(gate, **options).now()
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
    report(guard, results)
    guard.hear(said(messages))
    if calls:
        others = {getattr(tool, "name", tool) for tool in tools}
        permits = guard.admit([Ask(call["name"], call["args"], others) for call in calls])
        expect(
            guard, [(call["id"], one) for call, one in zip(calls, permits, strict=True) if not one.refusal]
        )
        apply(message, calls, permits)
    return output
