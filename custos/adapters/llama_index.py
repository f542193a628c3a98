"""LlamaIndex's workflow agents, alone or in an `AgentWorkflow`, and a model's `predict_and_call`."""

from contextvars import ContextVar
from typing import Any, TypeVar

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
from llama_index.core.agent.workflow.multi_agent_workflow import handoff
from llama_index.core.llms import LLM, TextBlock
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.program import function_program
from llama_index.core.tools import ToolOutput, calling

from custos.adapters.calls import JudgedCall, ModelCall, as_declared
from custos.adapters.errors import Ungated
from custos.adapters.guard import Guard, current
from custos.adapters.hosted import report_configured, reporting_configured
from custos.adapters.patching import intercept
from custos.gate import Gate
from custos.gate.flows import adrive
from custos.gate.scope import holding

Agent = TypeVar("Agent")
Model = TypeVar("Model")

#: The guard of the model whose `predict_and_call` is running.
_predicting: ContextVar[Guard | None] = ContextVar("custos_predicting", default=None)


def guard_agent(agent: Agent, gate: Gate, **options: Any) -> Agent:
    """Gate an agent or an `AgentWorkflow`, and return it. A `Memory`'s `session_id` is its session."""
    if not isinstance(agent, (BaseWorkflowAgent, AgentWorkflow)):
        raise Ungated(f"Custos gates a workflow agent or an AgentWorkflow, not a {type(agent).__name__}")
    vars(agent)["_custos"] = Guard(gate, **options)
    return agent


async def _guard_of(owners: list[Any], ctx: Any) -> Guard | None:
    own = next(filter(None, (vars(owner).get("_custos") for owner in owners)), None)
    memory = await ctx.store.get("memory", default=None) if own else None
    return current(own, getattr(memory, "session_id", None))


@intercept(BaseWorkflowAgent, "_init_context")
@intercept(AgentWorkflow, "_init_context")
async def _begin_run(begin: Any, agent: Any, ctx: Any, ev: Any) -> None:
    """Report hosted tools now, as the agent may make no call and still hand on what they found."""
    await begin(agent, ctx, ev)
    owners = [agent, *agent.agents.values()] if isinstance(agent, AgentWorkflow) else [agent]
    if guard := await _guard_of(owners, ctx):
        await adrive(reporting_configured(guard, *(getattr(owner, "llm", None) for owner in owners)))


@intercept(BaseWorkflowAgent, "_call_tool")
@intercept(AgentWorkflow, "_call_tool")
async def _call_tool(call: Any, agent: Any, ctx: Any, tool: Any, tool_input: dict[str, Any]) -> Any:
    owners = [agent]
    if isinstance(agent, AgentWorkflow):
        acting = agent.agents[await ctx.store.get("current_agent_name")]
        # A guarded agent can't get a tool run by handing off to an unguarded one.
        owners = [acting, agent, *agent.agents.values()]
    guard = await _guard_of(owners, ctx)
    if guard is None or getattr(tool, "real_fn", None) is handoff:
        return await call(agent, ctx, tool, tool_input)
    guard.vouch_from([await ctx.store.get("user_msg_str", default=None)])
    await adrive(reporting_configured(guard, *(getattr(owner, "llm", None) for owner in owners)))
    name = tool.metadata.get_name()
    others = {
        other.metadata.get_name(): other for other in owners[0]._ensure_tools_are_async(owners[0].tools or [])
    }

    def run(judged: JudgedCall) -> Any:
        return call(agent, ctx, tool if judged.tool == name else others[judged.tool], judged.args)

    ask = ModelCall(name, tool_input, others)
    return await guard.arun(ask, run, _refusing(ask), _read, _tell)


def _refusing(ask: ModelCall) -> Any:
    return lambda text: ToolOutput(
        tool_name=ask.tool, content=text, raw_input=ask.args, raw_output=text, is_error=True
    )


def _read(output: Any) -> tuple[Any, bool]:
    return output.content, output.is_error


def _tell(output: Any, notice: str) -> Any:
    return output.model_copy(update={"blocks": [*output.blocks, TextBlock(text=notice)]})


def guard_llm(llm: Model, gate: Gate, **options: Any) -> Model:
    """Gate the tools that a model's `predict_and_call` and `apredict_and_call` run, and return it."""
    for name in ("predict_and_call", "apredict_and_call"):
        owner = next((base for base in type(llm).__mro__ if name in vars(base)), None)
        if owner not in (LLM, FunctionCallingLLM):
            raise Ungated(f"Custos can't gate {type(llm).__name__}.{name}: use a workflow agent")
    vars(llm)["_custos"] = Guard(gate, **options)
    return llm


def _prediction(llm: Any, tools: Any, user_msg: Any = None, *_: Any, **options: Any) -> Any:
    own = vars(llm).get("_custos")
    if own and not all(map(_only_gives_shape, tools)):
        own.in_session().vouch_from([getattr(user_msg, "content", user_msg)])
    if guard := current(own):
        report_configured(guard, llm, options)
    return holding(_predicting, own)


@intercept(LLM, "predict_and_call")
@intercept(FunctionCallingLLM, "predict_and_call")
def _predict(predict: Any, llm: Any, *given: Any, **named: Any) -> Any:
    with _prediction(llm, *given, **named):
        return predict(llm, *given, **named)


@intercept(LLM, "apredict_and_call")
@intercept(FunctionCallingLLM, "apredict_and_call")
async def _apredict(predict: Any, llm: Any, *given: Any, **named: Any) -> Any:
    with _prediction(llm, *given, **named):
        return await predict(llm, *given, **named)


@intercept(calling, "call_tool_with_selection")
def _call_selected(call: Any, tool_call: Any, tools: Any, *given: Any, **named: Any) -> Any:
    guard, ask = _selection(tool_call, tools)
    if guard is None:
        return call(tool_call, tools, *given, **named)
    return guard.run(
        ask,
        lambda judged: call(_released(tool_call, judged), tools, *given, **named),
        _refusing(ask),
        _read,
        _tell,
    )


@intercept(calling, "acall_tool_with_selection")
async def _acall_selected(call: Any, tool_call: Any, tools: Any, *given: Any, **named: Any) -> Any:
    guard, ask = _selection(tool_call, tools)
    if guard is None:
        return await call(tool_call, tools, *given, **named)
    return await guard.arun(
        ask,
        lambda judged: call(_released(tool_call, judged), tools, *given, **named),
        _refusing(ask),
        _read,
        _tell,
    )


def _selection(tool_call: Any, tools: Any) -> tuple[Guard | None, ModelCall]:
    by_name = {tool.metadata.name: tool for tool in tools}
    ask, tool = (
        ModelCall(tool_call.tool_name, tool_call.tool_kwargs, by_name),
        by_name.get(tool_call.tool_name),
    )
    if tool is None or _only_gives_shape(tool) or (guard := current(_predicting.get())) is None:
        return None, ask
    ask.args = as_declared(ask.args, list(tool.metadata.get_parameters_dict()["properties"]))
    return guard, ask


def _only_gives_shape(tool: Any) -> bool:
    """Structured output is asked for as a call, which does nothing but build the object."""
    return getattr(getattr(tool, "_real_fn", None), "__module__", None) == function_program.__name__


def _released(tool_call: Any, judged: JudgedCall) -> Any:
    return tool_call.model_copy(update={"tool_name": judged.tool, "tool_kwargs": judged.args})
