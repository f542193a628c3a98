from pydantic import BaseModel, SecretStr
from pydantic_ai import Agent, DeferredToolRequests, Tool, ToolOutput
from pydantic_ai.messages import ModelResponse, RetryPromptPart, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import FunctionToolset

from custos.adapters.pydantic_ai import CustosCapability
from tests.adapters.inside.contract import DELETE, DENIAL, READ, AgentContract, sessions
from tests.adapters.inside.world import FINAL, Model, call, finish


def agent_for(gate, model, **options):
    async def respond(messages, _):
        parts = [part for message in messages for part in message.parts]
        text, calls = model.next(
            [part.tool_call_id for part in parts if isinstance(part, ToolCallPart)],
            [
                (part.tool_call_id, part.content)
                for part in parts
                if isinstance(part, (ToolReturnPart, RetryPromptPart))
            ],
        )
        return ModelResponse([ToolCallPart(name, args, id) for id, name, args in calls] or [TextPart(text)])

    return Agent(FunctionModel(respond), capabilities=[CustosCapability(gate)] if gate else [], **options)


class TestAgent(AgentContract):
    def drive(self, gate, world, model, prompt="Go."):
        finish(agent_for(gate, model, tools=world.tools).run(prompt))


def test_toolsets_given_for_one_run_are_gated_and_conversations_are_sessions(gate, world, records):
    agent = agent_for(gate, Model([DELETE], FINAL, [READ], FINAL, [READ]))
    toolsets = [FunctionToolset(world.tools)]
    first = agent.run_sync("Go.", toolsets=toolsets)
    agent.run_sync("Again.", toolsets=toolsets, message_history=first.all_messages())
    agent.run_sync("Go.", toolsets=toolsets, conversation_id="bob")
    assert world.ran == [("read_file", "a")] * 2
    assert sessions(records) == [first.conversation_id, first.conversation_id, "bob"]


def test_a_run_that_is_resumed_after_the_frameworks_own_approval_is_gated(gate, world):
    tools = [Tool(tool, requires_approval=True) for tool in world.tools]
    agent = agent_for(
        gate, model := Model([DELETE, READ]), tools=tools, output_type=[str, DeferredToolRequests]
    )
    paused = agent.run_sync("Go.")
    results = paused.output.build_results(approve_all=True)
    agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=results)
    assert world.ran == [("read_file", "a")]
    assert DENIAL in model.read


def test_an_output_function_is_gated(gate, world):
    outputs = [ToolOutput(world.by_name[name], name=name) for name in ("delete_file", "read_file")]
    result = agent_for(gate, model := Model([DELETE], [READ]), output_type=outputs).run_sync("Go.")
    assert (result.output, world.ran) == ("read_file ran on a", [("read_file", "a")])
    assert DENIAL in model.read


def test_an_object_parameter_is_judged_as_the_model_wrote_it(gate):
    class Query(BaseModel):
        limit: int
        key: SecretStr

    def search(query: Query) -> str:
        return f"{query.limit} with {query.key.get_secret_value()}"

    agent_for(gate, model := Model([call("search", limit=999, key="k")]), tools=[search]).run_sync("Go.")
    assert model.read == "100 with k"
