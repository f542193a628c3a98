"""AutoGen AgentChat: an agent's tools and workbenches, and whole teams."""

import asyncio
import copy
import dataclasses
import inspect
from contextvars import copy_context
from functools import partial
from typing import Any, NoReturn, TypeVar

from autogen_agentchat.agents import AssistantAgent, MessageFilterAgent, SocietyOfMindAgent, UserProxyAgent
from autogen_agentchat.teams import BaseGroupChat
from autogen_core.models import FunctionExecutionResult, UserMessage
from autogen_core.tools import FunctionTool

from custos.adapters.calls import JudgedCall, ModelCall, faulted, with_notice
from custos.adapters.clients.exchange import json_text
from custos.adapters.errors import Ungated
from custos.adapters.guard import Guard, current
from custos.adapters.hosted import configured_in
from custos.adapters.patching import intercept
from custos.adapters.results import ToolResult, areport
from custos.gate import Gate

Agent = TypeVar("Agent")

_CANCELLED = "This call was cancelled. The tool did not run."


class _Workbenches(list[Any]):
    """An agent's workbenches, which are all of it that reaches the place where tools run."""

    guard: Guard
    context: Any
    #: The hosted tools of every agent in the team, since they read each other's messages.
    hosted: list[ToolResult]


def guard_agent(agent: Agent, gate: Gate, **options: Any) -> Agent:
    """Gate an `AssistantAgent`, or every agent of a team, and return it."""
    guard = Guard(gate, **options)
    assistants = _assistants(agent)
    hosted = configured_in(*(assistant._model_client for assistant in assistants))
    for assistant in assistants:
        benches = assistant._workbench = _Workbenches(assistant._workbench)
        benches.guard, benches.context, benches.hosted = guard, assistant.model_context, hosted
        assistant._to_config = _refuse_to_dump
    return agent


def _assistants(agent: Any) -> list[Any]:
    if isinstance(agent, AssistantAgent):
        return [agent]
    if isinstance(agent, BaseGroupChat):
        return [one for participant in agent._participants for one in _assistants(participant)]
    if isinstance(agent, SocietyOfMindAgent):
        return _assistants(agent._team)
    if isinstance(agent, MessageFilterAgent):
        return _assistants(agent._wrapped_agent)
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
    judged = await _judge(guard, ask, getattr(workbench, "hosted", []), named["cancellation_token"])
    return tool_call, await judged.arun(run, refuse, _read, _tell)


def _read(result: Any) -> tuple[Any, bool]:
    return result.content, bool(result.is_error)


def _tell(result: Any, notice: str) -> Any:
    return result.model_copy(update={"content": with_notice(result.content, notice)})


async def _judge(guard: Guard, ask: ModelCall, hosted: list[ToolResult], token: Any) -> JudgedCall:
    """Cancelling a run withdraws its held call. An exception from here would hang the agent."""

    async def judge() -> list[JudgedCall]:
        await areport(guard, hosted)
        return await guard.ajudge([ask])

    asking = asyncio.ensure_future(judge())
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
