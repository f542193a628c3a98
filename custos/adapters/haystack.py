"""Haystack's `Agent`."""

import dataclasses
from collections.abc import Iterator
from importlib import import_module
from typing import Any, NoReturn, TypeVar

from haystack.dataclasses import ChatMessage
from haystack.tools import flatten_tools_or_toolsets

from custos.adapters.guard import Guard, Ungated, current
from custos.adapters.patching import intercept
from custos.adapters.permits import WITHHELD, Ask, Permit
from custos.gate import Gate

Agent = TypeVar("Agent")

_agents = import_module("haystack.components.agents.agent")


def guard_agent(agent: Agent, gate: Gate, *, vouch: bool = True) -> Agent:
    """Gate an agent, with its clones and any tools given for one run, and return it."""
    if not isinstance(agent, _agents.Agent):
        raise Ungated(f"Custos gates an Agent, not a {type(agent).__name__}")
    _install(agent, _Hook(Guard(gate, vouch=vouch)))
    return agent


@intercept(_agents.Agent, "clone")
def _clone(clone: Any, agent: Any, **overrides: Any) -> Any:
    """`hooks=` replaces all of an agent's hooks."""
    twin = clone(agent, **overrides)
    if (hook := _hook_of(agent)) and not _hook_of(twin):
        _install(twin, hook)
    return twin


def _hook_of(agent: Any) -> "_Hook | None":
    return next((hook for hook in agent.hooks.get("before_run", ()) if isinstance(hook, _Hook)), None)


def _install(agent: Any, own: "_Hook") -> None:
    others = [hook for hook in agent.hooks.get("before_run", ()) if not isinstance(hook, _Hook)]
    agent.hooks = {**agent.hooks, "before_run": [own, *others]}


class _Hook:
    """Hands a run its guard, while the messages are still those that the caller gave."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    def run(self, state: Any) -> None:
        guard = state._custos = self._guard.now()
        # A summary of earlier turns is a user message too, marked in `meta`.
        said = [one for one in state.data.get("messages") or () if one.is_from("user") and not one.meta]
        guard.hear(text for one in said for text in one.texts)

    def to_dict(self) -> NoReturn:
        raise Ungated("an agent loaded from this would have no gate: serialize it before guard_agent")


class _Step:
    """A step's calls, of which Haystack is given those released."""

    def __init__(self, messages: list[Any], tools: Any) -> None:
        self.calls = [call for message in messages for call in message.tool_calls]
        names = {tool.name for tool in flatten_tools_or_toolsets(tools)}
        self.asks = [Ask(call.tool_name, call.arguments, names) for call in self.calls]

    def release(self, permits: list[Permit]) -> list[Any]:
        self.permits = permits
        self._released = [
            dataclasses.replace(call, tool_name=permit.tool, arguments=permit.args)
            for call, permit in zip(self.calls, permits, strict=True)
        ]
        calls = [call for call, permit in zip(self._released, permits, strict=True) if not permit.refusal]
        return [ChatMessage.from_assistant(tool_calls=calls)] if calls else []

    def outcomes(self, answers: list[Any]) -> Iterator[tuple[Permit, Any, bool]]:
        results = {id(one.tool_call_result.origin): one.tool_call_result for one in answers}
        self._results: list[Any] = [results.get(id(call)) for call in self._released]
        for permit, result in zip(self.permits, self._results, strict=True):
            if not permit.refusal:
                yield permit, result and result.result, result is None or result.error

    def answers(self) -> list[Any]:
        """One for each call as the model wrote it, so that a refused call meets no exit condition."""
        return [
            ChatMessage.from_tool(permit.refusal, call, error=True)
            if permit.refusal
            else ChatMessage.from_tool(result.result, call, error=result.error)
            for call, permit, result in zip(self.calls, self.permits, self._results, strict=True)
        ]


@intercept(_agents, "_run_tool")
def _run_tools(run: Any, *, messages: list[Any], state: Any, tools: Any, **named: Any) -> Any:
    guard = getattr(state, "_custos", None) or current(None)
    if guard is None:
        return run(messages=messages, state=state, tools=tools, **named)
    step, answers = _Step(messages, tools), []
    released = step.release(guard.admit(step.asks))
    try:
        with guard.running():
            answers, state = run(messages=released, state=state, tools=tools, **named)
    finally:
        for permit, output, failed in step.outcomes(answers):
            if not permit.finish(output, failed):
                permit.refusal = WITHHELD
    return step.answers(), state


@intercept(_agents, "_run_tool_async")
async def _arun_tools(run: Any, *, messages: list[Any], state: Any, tools: Any, **named: Any) -> Any:
    guard = getattr(state, "_custos", None) or current(None)
    if guard is None:
        return await run(messages=messages, state=state, tools=tools, **named)
    step, answers = _Step(messages, tools), []
    released = step.release(await guard.aadmit(step.asks))
    try:
        with guard.running():
            answers, state = await run(messages=released, state=state, tools=tools, **named)
    finally:
        for permit, output, failed in step.outcomes(answers):
            if not await permit.afinish(output, failed):
                permit.refusal = WITHHELD
    return step.answers(), state
