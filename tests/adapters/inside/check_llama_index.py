from typing import Any

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.llms import ChatMessage, ChatResponse, LLMMetadata
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.workflow import Context

from custos.adapters.llama_index import guard_agent
from tests.adapters.inside.contract import DELETE, DENIAL, READ, AgentContract, sessions
from tests.adapters.inside.world import Model, as_async, call, finish


class Scripted(FunctionCallingLLM):
    script: Any

    @property
    def metadata(self):
        return LLMMetadata(is_function_calling_model=True)

    def _prepare_chat_with_tools(self, tools, chat_history=None, **_):
        return {"messages": chat_history}

    async def achat(self, messages, **_):
        text, calls = self.script.next(
            [id for one in messages for id, _, _ in one.additional_kwargs.get("calls", ())],
            [(one.additional_kwargs["tool_call_id"], one.content) for one in messages if one.role == "tool"],
        )
        return ChatResponse(message=ChatMessage(text, role="assistant", additional_kwargs={"calls": calls}))

    def get_tool_calls_from_response(self, response, **_):
        calls = response.message.additional_kwargs["calls"]
        return [ToolSelection(tool_id=id, tool_name=name, tool_kwargs=args) for id, name, args in calls]


Scripted.__abstractmethods__ = frozenset()


def agent_for(tools, model, name="Agent"):
    return FunctionAgent(
        name=name, description=name, tools=tools, llm=Scripted(script=model), streaming=False
    )


def run(agent, prompt="Go.", memory=None):
    async def to_the_end():
        await agent.run(prompt, memory=memory or ChatMemoryBuffer(token_limit=10**9, tokenizer_fn=str.split))

    finish(to_the_end())


class TestAgent(AgentContract):
    def drive(self, gate, world, model, prompt="Go."):
        agent = agent_for(list(map(as_async, world.tools)), model)
        run(guard_agent(agent, gate) if gate else agent, prompt)


class TestWorkflow(AgentContract):
    def drive(self, gate, world, model, prompt="Go."):
        workflow = AgentWorkflow([agent_for(list(map(as_async, world.tools)), model)])
        run(guard_agent(workflow, gate) if gate else workflow, prompt)


def test_an_agent_that_is_handed_the_work_is_gated(gate, world):
    model = Model([call("handoff", to_agent="second", reason="busy")], [DELETE, READ])
    agents = [guard_agent(agent_for([], model, "first"), gate), agent_for(world.tools, model, "second")]
    run(AgentWorkflow(agents, root_agent="first"))
    assert world.ran == [("read_file", "a")]
    assert DENIAL in model.read


def test_a_tool_still_gets_its_context_and_a_memory_names_the_session(gate, records):
    async def search(ctx: Context, limit: int) -> str:
        """Search."""
        return f"{limit} for {await ctx.store.get('user_msg_str')}"

    agent = guard_agent(agent_for([search], model := Model([call("search", limit=999)])), gate)
    run(agent, "Ann", Memory.from_defaults(session_id="ann", tokenizer_fn=str.split))
    assert (model.read, sessions(records)) == ("100 for Ann", ["ann"])
