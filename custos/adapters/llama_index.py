"""LlamaIndex's workflow agents, alone or in an `AgentWorkflow`."""

from typing import Any, TypeVar

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
from llama_index.core.agent.workflow.multi_agent_workflow import handoff
from llama_index.core.tools import ToolOutput

from custos.adapters.guard import Guard, Ungated, current
from custos.adapters.permits import Ask, Permit
from custos.adapters.seams import intercept
from custos.gate import Gate

Agent = TypeVar("Agent")


def guard_agent(agent: Agent, gate: Gate, *, vouch: bool = True) -> Agent:
    """Gate an agent or an `AgentWorkflow`, and return it. A `Memory`'s `session_id` is its session."""
    if not isinstance(agent, (BaseWorkflowAgent, AgentWorkflow)):
        raise Ungated(f"Custos gates a workflow agent or an AgentWorkflow, not a {type(agent).__name__}")
    vars(agent)["_custos"] = Guard(gate, vouch=vouch)
    return agent


@intercept(BaseWorkflowAgent, "_call_tool")
@intercept(AgentWorkflow, "_call_tool")
async def _call_tool(call: Any, agent: Any, ctx: Any, tool: Any, tool_input: dict[str, Any]) -> Any:
    owners = [agent]
    if isinstance(agent, AgentWorkflow):
        acting = agent.agents[await ctx.store.get("current_agent_name")]
        # A guarded agent can't get a tool run by handing off to an unguarded one.
        owners = [acting, agent, *agent.agents.values()]
    own = next(filter(None, (vars(owner).get("_custos") for owner in owners)), None)
    memory = await ctx.store.get("memory", default=None) if own else None
    guard = current(own, getattr(memory, "session_id", None))
    if guard is None or getattr(tool, "real_fn", None) is handoff:
        return await call(agent, ctx, tool, tool_input)
    guard.hear([await ctx.store.get("user_msg_str", default=None)])
    name = tool.metadata.get_name()
    others = {
        other.metadata.get_name(): other for other in owners[0]._ensure_tools_are_async(owners[0].tools or [])
    }

    def run(permit: Permit) -> Any:
        return call(agent, ctx, tool if permit.tool == name else others[permit.tool], permit.args)

    def refuse(text: str) -> Any:
        return ToolOutput(tool_name=name, content=text, raw_input=tool_input, raw_output=text, is_error=True)

    return await guard.arun(
        Ask(name, tool_input, others), run, refuse, lambda output: (output.content, output.is_error)
    )
