"""Judging an OpenAI agent's function call, and pausing the run there if the call is held."""

from typing import Any

from agents import FunctionTool, FunctionToolResult, ToolApprovalItem
from agents.run_internal import tool_execution, turn_resolution

from custos.adapters.calls import JudgedCall, ModelCall
from custos.adapters.openai_agents_runs import call_key, guard_of
from custos.adapters.patching import intercept
from custos.adapters.pausing import PausingGuard
from custos.gate.flows import adrive


def model_call(tool: Any, context: Any, arguments: str) -> ModelCall:
    # A redirect must not slip past another tool's own checks.
    others = {
        other.name: other
        for other in getattr(context.agent, "tools", ())
        if isinstance(other, FunctionTool)
        and other.is_enabled is True
        and not (other.needs_approval or other.tool_input_guardrails or other.tool_output_guardrails)
    }
    return ModelCall(tool.name, arguments, others, server=context.tool_namespace)


def judged_early(context: Any, arguments: str) -> JudgedCall | None:
    """Take the answer that a pausing guard got for this call, if it asked."""
    return vars(context).get("_custos_judged", {}).pop(arguments, None)


@intercept(tool_execution._FunctionToolBatchExecutor, "_maybe_execute_tool_approval")
async def _pause_if_held(approve: Any, batch: Any, **named: Any) -> Any:
    """A run can pause only here, so a pausing guard judges the call now, and keeps the answer."""
    tool, call, context = named["func_tool"], named["raw_tool_call"], named["tool_context"]
    if (own := await approve(batch, **named)) or not isinstance(
        guard := guard_of(context.agent), PausingGuard
    ):
        return own
    ask = model_call(tool, context, call.arguments)
    ask.key = call_key(call)
    (judged,) = await guard.ajudge([ask])
    if not judged.pause:
        context._custos_judged = {call.arguments: judged}
        return None
    item = ToolApprovalItem(
        agent=context.agent,
        raw_item=call,
        tool_name=tool.name,
        tool_origin=tool_execution.get_function_tool_origin(tool),
        tool_lookup_key=tool_execution.get_function_tool_lookup_key_for_tool(tool),
    )
    vars(item)["custos"] = judged.pause
    return FunctionToolResult(tool, None, tool_execution._issued_approval(batch.context_wrapper, item))


@intercept(tool_execution._FunctionToolBatchExecutor, "_execute_single_tool_body")
async def _run_or_give_up(execute: Any, batch: Any, **named: Any) -> Any:
    """A guardrail or a hook may still stop a call that was released early."""
    try:
        return await execute(batch, **named)
    finally:
        for judged in vars(named["tool_context"]).pop("_custos_judged", {}).values():
            if not judged.refusal:
                await adrive(judged.finishing(None, True))


@intercept(turn_resolution, "_select_function_tool_runs_for_resume")
async def _ask_again(select: Any, runs: Any, *, needs_approval_checker: Any, **named: Any) -> Any:
    """A tool with no approval of its own was paused by Custos, so its program need not approve it."""

    async def checker(run: Any) -> Any:
        item = named["approval_items_by_call_id"].get(run.tool_call.call_id)
        if (
            item
            and run.function_tool.needs_approval is False
            and isinstance(guard_of(item.agent), PausingGuard)
        ):
            return await tool_execution.function_needs_approval(
                run.function_tool, named["context_wrapper"], run.tool_call
            )
        return await needs_approval_checker(run)

    return await select(runs, needs_approval_checker=checker, **named)
