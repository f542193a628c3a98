from typing import Any

import pytest
from llama_index.core.agent import ReActChatFormatter, ReActOutputParser
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.llms import ChatMessage, ChatResponse, LLMMetadata
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.prompts import PromptTemplate
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context
from pydantic import BaseModel

from custos.adapters import Ungated
from custos.adapters.llama_index import guard_agent, guard_llm
from tests.adapters.inside.contract import DELETE, DENIAL, EMAIL, FETCH, READ, AgentContract, sessions
from tests.adapters.inside.world import Model, as_async, call, finish


class Scripted(FunctionCallingLLM):
    script: Any

    @property
    def metadata(self):
        return LLMMetadata(is_function_calling_model=True)

    def _prepare_chat_with_tools(self, tools, chat_history=None, **_):
        return {"messages": chat_history or []}

    async def achat(self, messages, **_):
        return self.chat(messages)

    def chat(self, messages, **_):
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
    assert (model.read.splitlines()[0], sessions(records)) == ("100 for Ann", ["ann"])


def predict(llm, tools, prompt="Go.", **options):
    return llm.predict_and_call(tools, prompt, **options)


def apredict(llm, tools, prompt="Go.", **options):
    return finish(llm.apredict_and_call(tools, prompt, **options))


def tools_of(world):
    return list(map(FunctionTool.from_defaults, world.tools))


@pytest.mark.parametrize("ask", [predict, apredict])
def test_a_bare_models_calls_are_gated(gate, world, records, ask):
    # LlamaIndex gives a tool its only argument under whatever name the model wrote.
    calls = [DELETE, call("search", size=999), call("purge", path="a"), FETCH, EMAIL]
    llm = guard_llm(Scripted(script=Model(*([one] for one in calls))), gate)
    answers = [ask(llm, tools_of(world), "Write to ann@example.org").response for _ in calls]
    assert [answer.splitlines()[0] for answer in answers[:3]] == [
        DENIAL,
        "search ran on 100",
        "trash ran on a",
    ]
    assert (len(world.ran), len(records(type="outcome", status="ok")), world.held) == (4, 4, [])
    assert "_custos" not in llm.model_dump()


@pytest.mark.parametrize("ask", [predict, apredict])
def test_a_bare_model_that_writes_its_calls_as_text_is_gated(gate, world, ask):
    class Writer(Scripted):
        metadata = property(lambda _: LLMMetadata())

        def chat(self, messages, **_):
            text = 'Thought: go\nAction: delete_file\nAction Input: {"path": "b"}'
            return ChatResponse(message=ChatMessage(text, role="assistant"))

        async def astream_chat(self, messages, **_):
            async def once():
                yield self.chat(messages)

            return once()

    Writer.__abstractmethods__ = frozenset()
    options = {"react_chat_formatter": ReActChatFormatter(), "output_parser": ReActOutputParser()}
    assert ask(guard_llm(Writer(script=None), gate), tools_of(world), **options).response == DENIAL
    assert world.ran == []


def test_a_bare_model_inside_a_gated_tool_is_gated_but_its_structured_output_is_no_call(gate, world, records):
    class Pet(BaseModel):
        name: str

    def work(task):
        llm = Scripted(script=Model([call("Pet", name="Rex")], [DELETE]))
        answers.extend([llm.structured_predict(Pet, PromptTemplate(task)), predict(llm, tools_of(world))])

    answers, world.on_delegate = [], work
    run(guard_agent(agent_for(world.tools, Model([call("delegate", task="Tidy.")])), gate))
    assert (answers[0].name, answers[1].response, world.ran) == ("Rex", DENIAL, [])
    assert records(tool="Pet") == []


def test_a_model_with_its_own_way_to_run_tools_is_refused(gate):
    class Own(Scripted):
        def predict_and_call(self, tools, *_, **__):
            return tools[0]()

    Own.__abstractmethods__ = frozenset()
    with pytest.raises(Ungated):
        guard_llm(Own(script=None), gate)


def test_a_models_hosted_search_taints(gate, world):
    class Searching(Scripted):
        built_in_tools: list = [{"type": "web_search"}]

    Searching.__abstractmethods__ = frozenset()
    agent = FunctionAgent(tools=world.tools, llm=Searching(script=Model([EMAIL])), streaming=False)
    run(guard_agent(agent, gate))
    assert world.held == ["send_email"]


def test_a_hosted_search_for_one_request_taints(gate):
    llm = guard_llm(Scripted(script=Model()), gate)
    llm.predict_and_call([], "Go.", error_on_no_tool_call=False, web_search_options={})
    assert gate.taint("clean") == "low"


def test_an_unguarded_sub_agents_hosted_search_taints(gate, world):
    class Searching(Scripted):
        built_in_tools: list = [{"type": "web_search"}]

    Searching.__abstractmethods__ = frozenset()
    world.on_delegate = lambda task: run(FunctionAgent(llm=Searching(script=Model()), streaming=False), task)
    run(
        guard_agent(
            agent_for(list(map(as_async, world.tools)), Model([call("delegate", task="Look.")])), gate
        )
    )
    assert gate.taint("clean") == "low"
