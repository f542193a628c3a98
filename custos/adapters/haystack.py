"""Haystack's `Agent`."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any, NoReturn, TypeVar

from haystack.dataclasses import ChatMessage, TextContent
from haystack.tools import flatten_tools_or_toolsets

from custos.adapters.calls import WITHHELD, JudgedCall, ModelCall, with_notice
from custos.adapters.errors import Ungated
from custos.adapters.guard import Guard, current
from custos.adapters.hosted import report_configured, reporting_configured
from custos.adapters.patching import intercept
from custos.gate import Gate
from custos.gate.flows import Flow, Invoke, adrive, drive
from custos.gate.output import prepare_error

Agent = TypeVar("Agent")

_agents = import_module("haystack.components.agents.agent")


def guard_agent(agent: Agent, gate: Gate, **options: Any) -> Agent:
    """Gate an agent, with its clones and any tools given for one run, and return it."""
    if not isinstance(agent, _agents.Agent):
        raise Ungated(f"Custos gates an Agent, not a {type(agent).__name__}")
    _install(agent, Guard(gate, **options))
    return agent


@intercept(_agents.Agent, "clone")
def _clone(clone: Any, agent: Any, **overrides: Any) -> Any:
    """`hooks=` replaces all of an agent's hooks."""
    twin = clone(agent, **overrides)
    if hook := _hook_of(twin) or _hook_of(agent):
        _install(twin, hook.guard)
    return twin


def _hook_of(agent: Any) -> "_Hook | None":
    return next((hook for hook in agent.hooks.get("before_run", ()) if isinstance(hook, _Hook)), None)


def _install(agent: Any, guard: Guard) -> None:
    others = [hook for hook in agent.hooks.get("before_run", ()) if not isinstance(hook, _Hook)]
    agent.hooks = {**agent.hooks, "before_run": [_Hook(guard), *others]}


class _Hook:
    """Hands a run its guard, while the messages are still those that the caller gave."""

    def __init__(self, guard: Guard) -> None:
        self.guard = guard

    def run(self, state: Any) -> None:
        guard = state._custos = self.guard.in_session()
        # A summary of earlier turns is a user message too, marked in `meta`.
        said = [one for one in state.data.get("messages") or () if one.is_from("user") and not one.meta]
        guard.vouch_from(text for one in said for text in one.texts)

    def to_dict(self) -> NoReturn:
        raise Ungated("an agent loaded from this would have no gate: serialize it before guard_agent")


class _Step:
    """A step's calls, of which Haystack is given those released."""

    def __init__(self, messages: list[Any], tools: Any) -> None:
        self.calls = [call for message in messages for call in message.tool_calls]
        names = {tool.name for tool in flatten_tools_or_toolsets(tools)}
        self.asks = [ModelCall(call.tool_name, call.arguments, names) for call in self.calls]

    def release(self, judged_calls: list[JudgedCall]) -> list[Any]:
        self.judged_calls = judged_calls
        self._released = [
            dataclasses.replace(call, tool_name=judged.tool, arguments=judged.args)
            for call, judged in zip(self.calls, judged_calls, strict=True)
        ]
        calls = [
            call for call, judged in zip(self._released, judged_calls, strict=True) if not judged.refusal
        ]
        return [ChatMessage.from_assistant(tool_calls=calls)] if calls else []

    def outcomes(self, answers: list[Any]) -> Iterator[tuple[JudgedCall, Any, bool]]:
        results = {id(one.tool_call_result.origin): one.tool_call_result for one in answers}
        self._results: list[Any] = [results.get(id(call)) for call in self._released]
        for judged, result in zip(self.judged_calls, self._results, strict=True):
            if not judged.refusal:
                yield judged, result and result.result, result is None or result.error

    def answers(self) -> list[Any]:
        """One for each call as the model wrote it, so that a refused call meets no exit condition."""
        return [
            ChatMessage.from_tool(judged.refusal, call, error=True)
            if judged.refusal
            else ChatMessage.from_tool(
                _told(judged.masked(result.result), judged.notice), call, error=result.error
            )
            for call, judged, result in zip(self.calls, self.judged_calls, self._results, strict=True)
        ]


def _told(result: Any, notice: str) -> Any:
    if not notice:
        return result
    return [*result, TextContent(notice)] if isinstance(result, list) else with_notice(result, notice)


def _guard_of(state: Any) -> Guard | None:
    return getattr(state, "_custos", None) or current(None)


@intercept(_agents.Agent, "_run_step")
def _take_step(take: Any, agent: Any, exe_context: Any, *given: Any, **named: Any) -> Any:
    if guard := _guard_of(exe_context.state):
        report_configured(guard, agent.chat_generator, exe_context.chat_generator_inputs)
    return take(agent, exe_context, *given, **named)


@intercept(_agents.Agent, "_run_step_async")
async def _atake_step(take: Any, agent: Any, exe_context: Any, *given: Any, **named: Any) -> Any:
    if guard := _guard_of(exe_context.state):
        await adrive(reporting_configured(guard, agent.chat_generator, exe_context.chat_generator_inputs))
    return await take(agent, exe_context, *given, **named)


@intercept(_agents, "_run_tool")
def _run_tools(run: Any, **named: Any) -> Any:
    return drive(_running(run, **named))


@intercept(_agents, "_run_tool_async")
async def _arun_tools(run: Any, **named: Any) -> Any:
    return await adrive(_running(run, **named))


def _running(run: Any, *, messages: list[Any], state: Any, tools: Any, **named: Any) -> Flow[Any]:
    run = partial(run, state=state, tools=tools, **named)
    guard = _guard_of(state)
    if guard is None:
        return (yield Invoke(partial(run, messages=messages)))
    step, answers = _Step(messages, tools), []
    released = step.release((yield from guard.judging(step.asks)))
    try:
        with guard.running():
            answers, state = yield Invoke(partial(run, messages=released))
    except Exception as error:
        notices = "\n".join(judged.notice for judged in step.judged_calls if judged.notice)
        prepare_error(error, notices, next(filter(None, (one.redact for one in step.judged_calls)), None))
        raise
    finally:
        for judged, output, failed in step.outcomes(answers):
            if not (yield from judged.finishing(output, failed)):
                judged.refusal = WITHHELD
    return step.answers(), state
