"""Pausing a LangGraph run at a held call, with `interrupt` and the graph's checkpointer."""

import asyncio
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER
from langgraph.config import get_config
from langgraph.func import task
from langgraph.prebuilt import ToolNode
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt

from custos.adapters.langchain_messages import messages_in, unanswered


def _thread(config: Any) -> Any:
    """Return the id of the run's thread, or None if the run can't be resumed."""
    settings = config.get("configurable") or {}
    return settings.get("thread_id") if settings.get(CONFIG_KEY_CHECKPOINTER) is not None else None


def call_key(request: Any) -> Any:
    """Name a call by its place in its thread, since some models give every call the same id."""
    config, call = request.runtime.config, request.tool_call
    if (thread := _thread(config)) is None:
        return None
    messages = messages_in(request.state)
    message, _ = unanswered(messages)
    if message is None or message.id is None:
        place = config["configurable"].get("checkpoint_ns")
    else:
        place = [message.id, next(at for at, one in enumerate(messages) if one is message)]
    return [str(thread), place, call["id"], call["name"], call["args"]]


def pause_run(held: dict[str, str]) -> NoReturn:
    """Interrupt the run. A value that it was resumed with approves nothing, so that is passed over."""
    while True:
        interrupt({"custos": held})


class CheckpointedToolNode(ToolNode):
    """Runs each call of a turn as a task. A resumed node starts again, but its finished tasks don't."""

    def _func(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        calls, kind = self._parse_input(input)
        if len(calls) < 2 or _thread(config) is None:
            return super()._func(input, config, runtime)

        def tool_call(call: Any) -> Any:
            return ToolNode._func(self, self._alone(call, input, config), get_config(), runtime)

        started = [task(tool_call)(call) for call in calls]
        return self._combined([one.result() for one in started], kind)

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        calls, kind = self._parse_input(input)
        if len(calls) < 2 or _thread(config) is None:
            return await super()._afunc(input, config, runtime)

        async def tool_call(call: Any) -> Any:
            return await ToolNode._afunc(self, self._alone(call, input, config), get_config(), runtime)

        return self._combined(await asyncio.gather(*[task(tool_call)(call) for call in calls]), kind)

    def _alone(self, call: Any, input: Any, config: Any) -> Any:
        state = self._extract_state(input, config)
        return {"__type": "tool_call_with_context", "tool_call": call, "state": state}

    def _combined(self, results: list[Any], kind: Any) -> Any:
        updates = [one for result in results for one in (result if isinstance(result, list) else [result])]
        outputs = [one if isinstance(one, Command) else one[self._messages_key] for one in updates]
        return self._combine_tool_outputs(outputs, kind)
