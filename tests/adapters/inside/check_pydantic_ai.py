import asyncio
import json
from contextlib import asynccontextmanager, nullcontext
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, SecretStr
from pydantic_ai import (
    Agent,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    Tool,
    ToolDefinition,
    ToolOutput,
    ToolReturn,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    NativeToolReturnPart,
    RetryPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.realtime import RealtimeModel, codec
from pydantic_ai.realtime.lifecycle import InferredLifecycle
from pydantic_ai.toolsets import ExternalToolset, FunctionToolset

from custos import Gate
from custos.adapters.pydantic_ai import CustosCapability
from tests.adapters.inside.contract import DELETE, DENIAL, FETCH, READ, AgentContract, sessions
from tests.adapters.inside.fixtures import POLICY
from tests.adapters.inside.pausing import PausingContract
from tests.adapters.inside.world import FINAL, INJECTION, Model, call, finish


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


@pytest.mark.parametrize("kind", ["none", "spec", "all"])
def test_overriding_the_capabilities_keeps_the_gate_once(gate, world, records, kind):
    agent = agent_for(gate, Model([DELETE, READ]), tools=world.tools)
    override = {
        "none": {"capabilities": []},
        "spec": {"spec": {"capabilities": ["Thinking"]}},
        "all": {"capabilities": agent.root_capability.capabilities},
    }
    with agent.override(**override[kind]):
        agent.run_sync("Go.")
    assert (world.ran, len(records(tool="read_file"))) == ([("read_file", "a")], 1)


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
    assert model.read.splitlines()[0] == "100 with k"


def external(world):
    return ExternalToolset([ToolDefinition(name=n, parameters_json_schema=s) for n, s in world.schemas()])


def deferring(world):
    def defer(**_):
        raise CallDeferred

    return FunctionToolset([Tool.from_schema(defer, name, name, schema) for name, schema in world.schemas()])


def results_of(world, requests):
    return DeferredToolResults(
        calls={one.tool_call_id: world.run(one.tool_name, one.args_as_dict())[0] for one in requests.calls}
    )


@pytest.mark.parametrize("toolset", [external, deferring])
@pytest.mark.parametrize("inline", [False, True])
def test_a_call_that_runs_outside_the_agent_is_gated_and_its_result_scanned(
    gate, world, records, toolset, inline
):
    world.page, model = INJECTION, Model([DELETE, FETCH], [READ])
    agent = agent_for(gate, model, toolsets=[toolset(world)], output_type=[str, DeferredToolRequests])
    handler = HandleDeferredToolCalls(lambda _, requests: results_of(world, requests))
    done = agent.run_sync("Go.", capabilities=[handler] * inline)
    while done.output != FINAL:
        results = results_of(world, done.output)
        done = agent.run_sync(message_history=done.all_messages(), deferred_tool_results=results)
    assert world.ran == [("fetch", "site")]
    assert DENIAL in model.read
    assert (len(records(tool="fetch")), [one["status"] for one in records(type="outcome")]) == (1, ["ok"])


def test_a_deferred_result_that_comes_to_another_process_is_scanned(gate, world, ledger):
    world.page, model = INJECTION, Model([FETCH], [READ])
    options = {"toolsets": [external(world)], "output_type": [str, DeferredToolRequests]}
    paused = agent_for(gate, model, **options).run_sync("Go.")
    with Gate.local(POLICY, ledger) as other:
        done = agent_for(other, model, **options).run_sync(
            message_history=paused.all_messages(), deferred_tool_results=results_of(world, paused.output)
        )
    assert done.output == FINAL
    assert "Custos denied" in model.read


@pytest.mark.parametrize("inline", [False, True])
def test_content_beside_a_deferred_result_is_scanned(gate, world, inline):
    def answer(_, requests):
        return DeferredToolResults(
            calls={one.tool_call_id: ToolReturn("See below.", content=INJECTION) for one in requests.calls}
        )

    agent = agent_for(
        gate, Model([FETCH]), toolsets=[external(world)], output_type=[str, DeferredToolRequests]
    )
    done = agent.run_sync("Go.", capabilities=[HandleDeferredToolCalls(answer)] * inline)
    if not inline:
        agent.run_sync(message_history=done.all_messages(), deferred_tool_results=answer(None, done.output))
    assert gate.session(done.conversation_id).check("read_file").decision == "deny"


class Voice(RealtimeModel, codec.RealtimeConnection):
    """A realtime model that makes its calls, and hangs up once it has their results."""

    model_name = system = "voice"

    def __init__(self, *calls):
        self.calls, self.results, self.lifecycle = calls, asyncio.Queue(), InferredLifecycle()

    @asynccontextmanager
    async def connect(self, **_):
        yield self

    async def send(self, content):
        if isinstance(content, codec.ToolResult):
            self.results.put_nowait(content)

    def frames(self):
        return self.lifecycle.frames(self.events())

    async def events(self):
        for number, (name, args) in enumerate(self.calls):
            yield codec.ToolCall(str(number), tool_name=name, args=json.dumps(args))
        yield codec.ResponseDone()
        self.read = str([await self.results.get() for _ in self.calls])


@pytest.mark.parametrize("overridden", [False, True])
def test_a_realtime_session_is_gated(gate, world, overridden):
    async def talk():
        with agent.override(capabilities=[]) if overridden else nullcontext():
            async with asyncio.timeout(60), agent.realtime(voice).session() as session:
                async for _ in session:
                    pass

    agent, voice = agent_for(gate, Model(), tools=world.tools), Voice(DELETE, READ)
    finish(talk())
    assert world.ran == [("read_file", "a")]
    assert DENIAL in voice.read


def test_a_hosted_tools_output_is_scanned(gate):
    parts = [NativeToolReturnPart("web_search", INJECTION, "s"), TextPart(FINAL)]
    agent = Agent(FunctionModel(lambda *_: ModelResponse(parts)), capabilities=[CustosCapability(gate)])
    agent.run_sync("Go.", conversation_id="chat")
    assert gate.session("chat").taint("clean") == "critical"


def test_excluded_fields_are_judged_and_digits_are_never_lost(gate):
    class Query(BaseModel):
        limit: Decimal = Field(exclude=True)

    def search(query: Query) -> str:
        ran.append(query.limit)
        return "found"

    ran, model = [], Model([call("search", limit=5000), call("search", limit="100.0000000000000000001")])
    agent_for(gate, model, tools=[search]).run_sync("Go.")
    assert ran == [100]
    assert "more digits" in model.read


class TestPausing(PausingContract):
    def advance(self, gate, world, model, saved):
        agent = agent_for(None, model, tools=world.tools, output_type=[str, DeferredToolRequests])
        given = {"user_prompt": "Go."}
        if saved:
            history, held = json.loads(saved)
            given = {
                "message_history": ModelMessagesTypeAdapter.validate_json(history),
                "deferred_tool_results": DeferredToolResults(approvals=dict.fromkeys(held, True)),
            }
        result = finish(agent.run(**given, capabilities=[CustosCapability(gate, pause=True)]))
        if not isinstance(result.output, DeferredToolRequests):
            return None
        held = [id for id, about in result.output.metadata.items() if "custos" in about]
        return json.dumps([result.all_messages_json().decode(), held]).encode()


def test_a_deferred_result_is_masked(gate):
    external = ExternalToolset([ToolDefinition(name="fetch")])
    model = Model([FETCH])
    agent = agent_for(gate, model, toolsets=[external], output_type=[str, DeferredToolRequests])
    paused = agent.run_sync("Go.")
    results = DeferredToolResults(calls={paused.output.calls[0].tool_call_id: "It is PIN-1234."})
    agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=results)
    assert model.read == "It is [redacted]."
