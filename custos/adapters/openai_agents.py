"""The OpenAI Agents SDK: function, MCP, shell, patch, custom and computer tools."""

import copy
import dataclasses
from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NoReturn, TypeVar

from agents import (
    ApplyPatchResult,
    ShellCommandOutput,
    ShellResult,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from agents.agent import AgentBase
from agents.run_internal import tool_actions, tool_execution

from custos.adapters.calls import JudgedCall, ModelCall, computed, with_notice
from custos.adapters.clients.exchange import json_text
from custos.adapters.errors import Blocked, Ungated
from custos.adapters.guard import Guard
from custos.adapters.openai_agents_pausing import judged_early, model_call
from custos.adapters.openai_agents_runs import attach, guard_of
from custos.adapters.patching import intercept
from custos.adapters.pausing import guard_for
from custos.gate import Gate

AnyAgent = TypeVar("AnyAgent")

_tools = import_module("agents.tool")


def guard_agent(agent: AnyAgent, gate: Gate, **options: Any) -> AnyAgent:
    """Gate an agent, its clones, and every agent that its runs hand off to or call. Returns it."""
    if not isinstance(agent, AgentBase):
        raise Ungated(f"Custos gates an Agent, not a {type(agent).__name__}")
    attach(agent, guard_for(gate, **options))
    return agent


@intercept(_tools, "maybe_invoke_function_tool_failure_error_function")
async def _note_failure(describe: Any, *, context: Any, **named: Any) -> Any:
    """The SDK turns a tool's exception into ordinary output."""
    context._custos_failed = True
    return await describe(context=context, **named)


@intercept(tool_execution, "_invoke_function_tool_with_metadata")
@intercept(_tools, "_invoke_function_tool_with_metadata")
async def _invoke(invoke: Any, *, function_tool: Any, context: Any, arguments: str, **named: Any) -> Any:
    guard = guard_of(context.agent)
    if guard is None:
        return await invoke(function_tool=function_tool, context=context, arguments=arguments, **named)
    ask = model_call(function_tool, context, arguments)
    others: Any = ask.others

    def run(judged: JudgedCall) -> Any:
        tool, text = function_tool, arguments
        if judged.changed:
            tool = tool if judged.tool == tool.name else others[judged.tool]
            text = context.tool_arguments = json_text(judged.args)
            context.tool_name, context._function_tool_arguments = tool.name, None
        return invoke(function_tool=tool, context=context, arguments=text, **named)

    def refuse(text: str) -> Any:
        return _tools._FunctionToolInvocationResult(text, is_sdk_generated_error=True)

    def read(result: Any) -> tuple[Any, bool]:
        return result.output, result.is_sdk_generated_error or hasattr(context, "_custos_failed")

    async def run_whole(judged: JudgedCall) -> Any:
        result = await run(judged)
        return dataclasses.replace(result, output=computed(result.output))

    judged = judged_early(context, arguments) or (await guard.ajudge([ask]))[0]
    return await judged.arun(run_whole, refuse, read, _tell)


def _tell(result: Any, notice: str) -> Any:
    parts = result.output if isinstance(result.output, (list, tuple)) else [result.output]
    if parts and all(
        isinstance(part, (ToolOutputText, ToolOutputImage, ToolOutputFileContent)) for part in parts
    ):
        return dataclasses.replace(result, output=[*parts, ToolOutputText(text=notice)])
    is_blocks = parts and all(
        isinstance(part, dict) and part.get("type") in ("text", "image", "file") for part in parts
    )
    return dataclasses.replace(
        result, output=with_notice(list(parts) if is_blocks else str(result.output), notice)
    )


def _tell_shell(result: Any, notice: str) -> Any:
    if isinstance(result, ShellResult):
        return dataclasses.replace(result, output=[*result.output, ShellCommandOutput(stderr=notice)])
    return with_notice(str(result), notice)


def _tell_patch(result: Any, notice: str) -> Any:
    fields = result if isinstance(result, dict) else {"output": result}
    fields = vars(result) if isinstance(result, ApplyPatchResult) else fields
    return ApplyPatchResult(status=fields.get("status"), output=with_notice(fields.get("output"), notice))


# Built-in tools run through a callable of the user's, so each call gets a copy of its tool with that gated.


def _shell(guard: Guard, tool: Any) -> None:
    executor = tool.executor

    async def gated(request: Any) -> Any:
        args = dataclasses.asdict(request.data.action)

        def run(judged: JudgedCall) -> Any:
            data = dataclasses.replace(request.data, action=type(request.data.action)(**judged.args))
            return executor(dataclasses.replace(request, data=data))

        return await guard.arun(ModelCall(tool.name, args), run, str, tell=_tell_shell)

    tool.executor = gated


def _local_shell(guard: Guard, tool: Any) -> None:
    executor = tool.executor

    async def gated(request: Any) -> Any:
        request = dataclasses.replace(request, data=copy.deepcopy(request.data))
        ask = ModelCall(tool.name, request.data.action.model_dump(), rewritable=False)
        return await guard.arun(ask, lambda _: executor(request), str)

    tool.executor = gated


def _custom(guard: Guard, tool: Any) -> None:
    invoke = tool.on_invoke_tool

    async def gated(context: Any, text: str) -> Any:
        ask = ModelCall(tool.name, {"input": text})
        return await guard.arun(ask, lambda judged: invoke(context, judged.args.get("input", "")), str)

    tool.on_invoke_tool = gated


def _patch(guard: Guard, tool: Any) -> None:
    editor, fields = tool.editor, ("type", "path", "diff", "move_to")

    async def gated(operation: Any) -> Any:
        def run(judged: JudgedCall) -> Any:
            released = dataclasses.replace(operation, **{name: judged.args.get(name) for name in fields})
            return getattr(editor, released.type)(released)

        ask = ModelCall(tool.name, {name: getattr(operation, name) for name in fields})
        return await guard.arun(
            ask, run, lambda text: ApplyPatchResult(status="failed", output=text), tell=_tell_patch
        )

    tool.editor = SimpleNamespace(create_file=gated, update_file=gated, delete_file=gated)


def _gate_action(action: Any, field: str, gate_tool: Callable[[Guard, Any], None]) -> None:
    @intercept(action, "execute")
    async def execute(execute: Any, cls: Any, *, agent: Any, call: Any, **named: Any) -> Any:
        if guard := guard_of(agent):
            call, tool = copy.copy(call), copy.copy(getattr(call, field))
            gate_tool(guard, tool)
            object.__setattr__(call, field, tool)
        return await execute(cls, agent=agent, call=call, **named)


_gate_action(tool_actions.ShellAction, "shell_tool", _shell)
_gate_action(tool_actions.LocalShellAction, "local_shell_tool", _local_shell)
_gate_action(tool_actions.CustomToolAction, "custom_tool", _custom)
_gate_action(tool_actions.ApplyPatchAction, "apply_patch_tool", _patch)


@intercept(tool_actions.ComputerAction, "execute")
async def _computer(execute: Any, cls: Any, *, agent: Any, action: Any, **named: Any) -> Any:
    def run(judged: JudgedCall | None = None) -> Any:
        return execute(cls, agent=agent, action=action, **named)

    def refuse(text: str) -> NoReturn:
        raise Blocked(f"computer: {text}")  # Its only possible answer is a screenshot.

    if (guard := guard_of(agent)) is None:
        return await run()
    action = dataclasses.replace(action, tool_call=copy.deepcopy(action.tool_call))
    ask = ModelCall("computer", {"actions": cls._iter_actions(action.tool_call)}, rewritable=False)
    return await guard.arun(ask, run, refuse, lambda _: (None, False))
