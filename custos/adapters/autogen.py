"""AutoGen AgentChat: an agent's tools and workbenches, and whole teams."""

import asyncio
import copy
import dataclasses
import inspect
from collections.abc import AsyncIterator
from contextlib import aclosing
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, NoReturn, TypeVar

from autogen_agentchat.agents import AssistantAgent, MessageFilterAgent, SocietyOfMindAgent, UserProxyAgent
from autogen_agentchat.teams import BaseGroupChat
from autogen_core.models import ChatCompletionClient, FunctionExecutionResult, UserMessage
from autogen_core.tools import FunctionTool

from custos.adapters.calls import JudgedCall, ModelCall, faulted, with_notice
from custos.adapters.clients.exchange import json_text
from custos.adapters.errors import Ungated
from custos.adapters.guard import Guard, current
from custos.adapters.hosted import reporting_configured
from custos.adapters.patching import for_each_subclass, intercept
from custos.gate import Gate
from custos.gate.flows import adrive
from custos.gate.scope import holding

Agent = TypeVar("Agent")

_CANCELLED = "This call was cancelled. The tool did not run."

#: The guard of the agent that is taking its turn.
_acting: ContextVar[Guard | None] = ContextVar("custos_autogen_acting", default=None)


class _Workbenches(list[Any]):
    """An agent's workbenches, which are all of it that reaches the place where tools run."""

    guard: Guard
    context: Any


def guard_agent(agent: Agent, gate: Gate, **options: Any) -> Agent:
    """Gate an `AssistantAgent`, or every agent of a team, and return it."""
    guard = Guard(gate, **options)
    for member in _members(agent):
        member._custos, member._to_config = guard, _refuse_to_dump
        if isinstance(member, AssistantAgent):
            benches = member._workbench = _Workbenches(member._workbench)
            benches.guard, benches.context = guard, member.model_context
    return agent


def _members(agent: Any) -> list[Any]:
    """Return the agents that ask a model, in an agent or a team."""
    if isinstance(agent, AssistantAgent):
        return [agent]
    if isinstance(agent, BaseGroupChat):
        return [one for participant in agent._participants for one in _members(participant)]
    if isinstance(agent, SocietyOfMindAgent):
        return [agent, *_members(agent._team)]
    if isinstance(agent, MessageFilterAgent):
        return _members(agent._wrapped_agent)
    if isinstance(agent, UserProxyAgent):
        return []
    raise Ungated(
        f"Custos can't gate what a {type(agent).__name__} does: give an AssistantAgent that work as a tool"
    )


def _refuse_to_dump() -> NoReturn:
    raise Ungated("an agent loaded from this configuration would have no gate: dump it before guard_agent")


@intercept(AssistantAgent, "_execute_tool_call")
async def _execute(execute: Any, tool_call: Any, workbench: Any, handoff_tools: Any, **named: Any) -> Any:
    guard = current(getattr(workbench, "guard", None))
    if guard is None or any(tool.name == tool_call.name for tool in handoff_tools):
        return await execute(tool_call, workbench, handoff_tools, **named)
    if isinstance(workbench, _Workbenches):
        # Other agents' words are user messages too, under their own names.
        messages = await workbench.context.get_messages()
        guard.vouch_from(
            one.content for one in messages if isinstance(one, UserMessage) and one.source == "user"
        )

    async def run(judged: JudgedCall) -> Any:
        released = dataclasses.replace(tool_call, name=judged.tool, arguments=json_text(judged.args))
        return (await execute(released, workbench, [], **named))[1]

    def refuse(text: str) -> Any:
        return FunctionExecutionResult(content=text, name=tool_call.name, call_id=tool_call.id, is_error=True)

    others = {tool["name"] for bench in workbench for tool in await bench.list_tools()}
    ask = ModelCall(tool_call.name, tool_call.arguments, others)
    judged = await _judge(guard, ask, named["cancellation_token"])
    return tool_call, await judged.arun(run, refuse, _read, _tell)


def _read(result: Any) -> tuple[Any, bool]:
    return result.content, bool(result.is_error)


def _tell(result: Any, notice: str) -> Any:
    return result.model_copy(update={"content": with_notice(result.content, notice)})


async def _judge(guard: Guard, ask: ModelCall, token: Any) -> JudgedCall:
    """Cancelling a run withdraws its held call. An exception from here would hang the agent."""
    asking = asyncio.ensure_future(guard.ajudge([ask]))
    token.link_future(asking)
    try:
        return (await asking)[0]
    except asyncio.CancelledError:
        if not token.is_cancelled():
            raise
        return JudgedCall(guard, ask.tool, {}, _CANCELLED)
    except Exception as fault:
        return JudgedCall(guard, ask.tool, {}, faulted(fault))


@intercept(FunctionTool, "run")
async def _run_function(run: Any, tool: Any, *given: Any, **named: Any) -> Any:
    """A plain function gets a thread with an empty context, where a sub-agent would find no gate."""
    if current(None) and not inspect.iscoroutinefunction(tool._func):
        tool = copy.copy(tool)
        tool._func = partial(copy_context().run, tool._func)
    return await run(tool, *given, **named)


# Hosted tools are switched on in a model client, or in one request to it, which may pass through a wrapper.


@intercept(AssistantAgent, "on_messages_stream")
@intercept(SocietyOfMindAgent, "on_messages_stream")
async def _take_turn(take: Any, agent: Any, *given: Any, **named: Any) -> AsyncIterator[Any]:
    guard = current(getattr(agent, "_custos", None))
    async with aclosing(take(agent, *given, **named)) as events:
        while True:
            with holding(_acting, guard):
                event = await anext(events, None)
            if event is None:
                return
            yield event


async def _report_hosted(client: Any, options: dict[str, Any]) -> None:
    if guard := _acting.get() or current(None):
        await adrive(reporting_configured(guard, client, options))


async def _create(create: Any, client: Any, /, *given: Any, **named: Any) -> Any:
    await _report_hosted(client, named)
    return await create(client, *given, **named)


async def _create_stream(create: Any, client: Any, /, *given: Any, **named: Any) -> AsyncIterator[Any]:
    await _report_hosted(client, named)
    async with aclosing(create(client, *given, **named)) as chunks:
        async for chunk in chunks:
            yield chunk


def _watch_requests(kind: type) -> None:
    if "create" in vars(kind):
        intercept(kind, "create")(_create)
    if "create_stream" in vars(kind):
        intercept(kind, "create_stream")(_create_stream)


for_each_subclass(ChatCompletionClient, _watch_requests)
