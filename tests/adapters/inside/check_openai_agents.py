import asyncio

import pytest
from agents import (
    Agent,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    OpenAIConversationsSession,
    OpenAIResponsesModel,
    RunConfig,
    RunHooks,
    Runner,
    RunState,
    ShellTool,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    function_tool,
    tool_input_guardrail,
)
from agents.computer import Computer
from agents.mcp import MCPServer
from agents.realtime import RealtimeAgent, RealtimeModelToolCallEvent, RealtimeRunner
from agents.realtime.testing import ScriptedRealtimeModel
from mcp import types
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from custos import InvalidInput
from custos.adapters import Blocked, Ungated
from custos.adapters.openai_agents import guard_agent
from tests.adapters.inside.contract import DELETE, DENIAL, READ, AgentContract, sessions
from tests.adapters.inside.model_server import url_of
from tests.adapters.inside.pausing import PausingContract
from tests.adapters.inside.world import FINAL, INJECTION, Model, call, finish


def agent_for(gate, tools, model, name="assistant", **options):
    client = AsyncOpenAI(
        base_url=url_of(model), api_key="none", http_client=DefaultAsyncHttpxClient(verify=False)
    )
    agent = Agent(name=name, model=OpenAIResponsesModel("m", client), tools=tools, **options)
    return guard_agent(agent, gate) if gate else agent


def tools_of(world, **options):
    return [function_tool(tool, **options) for tool in world.tools]


class TestRun(AgentContract):
    def drive(self, gate, world, model, prompt="Go."):
        finish(Runner.run(agent_for(gate, tools_of(world), model), prompt, max_turns=99))


class TestStreamedRun(AgentContract):
    def drive(self, gate, world, model, prompt="Go."):
        async def run():
            async for _ in Runner.run_streamed(
                agent_for(gate, tools_of(world), model), prompt
            ).stream_events():
                pass

        finish(run())


def test_handoffs_agent_tools_and_clones_are_gated(gate, world):
    helper = agent_for(None, tools_of(world), inner := Model([DELETE, READ]), "helper")
    model = Model([call("transfer_to_second")], [DELETE, call("helper", input="Tidy.")])
    second = agent_for(None, [*tools_of(world), helper.as_tool("helper", "Helps.")], model, "second")
    Runner.run_sync(agent_for(gate, [], model).clone(handoffs=[second]), "Go.")
    assert world.ran == [("read_file", "a")]
    assert DENIAL in inner.read and DENIAL in model.read


def test_a_run_that_is_resumed_from_json_is_gated(gate, world):
    async def run():
        agent = agent_for(gate, tools_of(world, needs_approval=True), model)
        state = await RunState.from_json(agent, (await Runner.run(agent, "Go.")).to_state().to_json())
        for interruption in state.get_interruptions():
            state.approve(interruption)
        await Runner.run(agent, state)

    model = Model([DELETE, call("search", limit=999)])
    asyncio.run(run())
    assert world.ran == [("search", 100)]
    assert DENIAL in model.read


def test_a_session_or_a_group_names_the_conversation(gate, world, records):
    agent = agent_for(gate, tools_of(world), Model([READ], FINAL, [READ]))
    Runner.run_sync(agent, "Go.", session=SQLiteSession("ann"))
    Runner.run_sync(agent, "Go.", run_config=RunConfig(group_id="bob"))
    assert sessions(records) == ["ann", "bob"]


def test_shell_patch_and_custom_tools_are_gated(gate):
    ran = []

    class Editor:
        create_file = update_file = delete_file = staticmethod(lambda operation: ran.append(operation.path))

    tools = [
        ShellTool(executor=lambda request: ran.extend(request.data.action.commands) or "ok"),
        ApplyPatchTool(editor=Editor()),
        CustomTool("delete_file", "Deletes.", lambda context, text: ran.append(text)),
    ]
    model = Model(
        [call("shell_call", action={"commands": [command]}) for command in ("rm -r x", "ls")],
        [call("apply_patch_call", operation={"type": "delete_file", "path": "x"})],
        [call("apply_patch_call", operation={"type": "create_file", "path": "new", "diff": "+a"})],
        [call("custom_tool_call", name="delete_file", input="x")],
    )
    Runner.run_sync(agent_for(gate, tools, model), "Go.")
    assert ran == ["ls", "new"]
    assert model.read.count("Custos denied") == 3


def test_a_refused_computer_action_ends_the_run(gate):
    ran = []
    screen = type(
        "Screen", (Computer,), dict.fromkeys(Computer.__abstractmethods__, lambda *_: ran.append(1))
    )
    screen.environment, screen.dimensions = "browser", (8, 8)
    click = {"type": "click", "x": 1, "y": 1, "button": "left"}
    model = Model([call("computer_call", actions=[click], pending_safety_checks=[])])
    with pytest.raises(Blocked, match="no-clicking"):
        Runner.run_sync(agent_for(gate, [ComputerTool(screen())], model), "Go.")
    assert ran == []


def test_an_mcp_servers_tools_are_gated(gate, world):
    class Server(MCPServer):
        name = "files"

        async def list_tools(self, *_, **__):
            return [types.Tool(name=name, input_schema=schema) for name, schema in world.schemas()]

        async def call_tool(self, name, args, *_, **__):
            return types.CallToolResult(
                content=[types.TextContent(type="text", text=world.run(name, args)[0])]
            )

    Server.__abstractmethods__ = frozenset()
    model = Model([DELETE, call("search", limit=999)])
    Runner.run_sync(agent_for(gate, [], model, mcp_servers=[Server()]), "Go.")
    assert world.ran == [("search", 100)]
    assert DENIAL in model.read


def test_the_agent_that_was_handed_the_work_is_gated_when_it_starts_the_next_turn(gate, world):
    model = Model([call("transfer_to_second")], FINAL, [DELETE, READ])
    second = agent_for(None, tools_of(world), model, "second")
    first = Runner.run_sync(agent_for(gate, [], model, handoffs=[second]), "Go.")
    Runner.run_sync(first.last_agent, first.to_input_list())
    assert world.ran == [("read_file", "a")]


def test_an_agent_that_two_gates_handed_work_to_needs_one_of_its_own(gate, world):
    model = Model(*[[call("transfer_to_second")], FINAL] * 2, [DELETE])
    second = agent_for(None, tools_of(world), model, "second")
    for user in ("ann", "bob"):
        Runner.run_sync(agent_for(gate.session(user), [], model, handoffs=[second]), "Go.")
    with pytest.raises(Ungated):
        Runner.run_sync(second, "Go.")
    Runner.run_sync(guard_agent(second, gate), "Go.")
    assert (world.ran, model.turns) == ([], [])


def test_a_resumed_run_stays_in_its_conversations_session(gate, world, records):
    agent = agent_for(gate, tools_of(world, needs_approval=True), Model([READ]))
    state = Runner.run_sync(agent, "Go.", conversation_id="conv_resumed").to_state()
    state.approve(*state.get_interruptions())
    Runner.run_sync(agent, state)
    assert sessions(records) == ["conv_resumed"]


def test_a_stored_conversation_names_the_session_from_its_first_run(gate, world, records):
    class Stored(OpenAIConversationsSession):
        async def get_items(self, *_, **__):
            self.session_id = "conv_new"
            return []

        async def add_items(self, *_, **__):
            pass

    agent = agent_for(gate, tools_of(world), Model([READ]))
    Runner.run_sync(agent, "Go.", session=Stored(openai_client=agent.model._client))
    assert sessions(records) == ["conv_new"]


def test_a_realtime_agents_clones_and_handoffs_are_gated(gate, world, records):
    async def run():
        second = RealtimeAgent("second", tools=tools_of(world))
        first = guard_agent(RealtimeAgent("first"), gate).clone(handoffs=[second])
        model = ScriptedRealtimeModel(strict=False)
        async with await RealtimeRunner(first, model=model, config={"async_tool_calls": False}).run():
            for name in ("transfer_to_second", "delete_file", "read_file"):
                await model.emit(RealtimeModelToolCallEvent(name, name, '{"path": "a"}'))

    asyncio.run(run())
    assert world.ran == [("read_file", "a")]
    assert len(records(decision="deny")) == 1


def test_a_hosted_tools_output_is_scanned_and_the_callers_hooks_still_run(gate, world):
    class Hooks(RunHooks):
        async def on_llm_end(self, *_):
            heard.append("reply")

        async def on_agent_end(self, *_):
            heard.append("end")

    model, heard = Model(), []
    found = {"type": "file_search_call", "id": "s", "queries": [], "status": "completed"}
    found["results"] = [{"text": INJECTION}]
    model.tamper = lambda response: {**response, "output": [found, *response["output"]]}
    Runner.run_sync(agent_for(gate, [], model), "Go.", hooks=Hooks())
    assert (gate.taint("clean"), heard) == ("critical", ["reply", "end"])


def test_a_hosted_mcp_call_that_asks_for_approval_is_judged(gate):
    model = Model()
    asking = {"type": "mcp_approval_request", "id": "a", "name": "delete_file", "arguments": "{}"}
    model.tamper = lambda response: {**response, "output": [asking | {"server_label": "files"}]}
    with pytest.raises(Blocked, match="files are kept"):
        Runner.run_sync(agent_for(gate, [], model), "Go.")


class TestPausing(PausingContract):
    approves = False

    async def run(self, agent, given):
        return await Runner.run(agent, given, run_config=RunConfig(group_id="chat"))

    def advance(self, gate, world, model, saved):
        async def run():
            agent = guard_agent(agent_for(None, tools_of(world), model), gate, pause=True)
            given = await RunState.from_string(agent, saved.decode()) if saved else "Go."
            for item in given.get_interruptions() if saved and self.approves else ():
                given.approve(item)
            result = await self.run(agent, given)
            assert all(item.custos["tool"] == "send_money" for item in result.interruptions)
            return result.to_state().to_string().encode() if result.interruptions else None

        return finish(run())


class TestPausingAStreamThatItsProgramApproves(TestPausing):
    approves = True

    async def run(self, agent, given):
        result = Runner.run_streamed(agent, given, run_config=RunConfig(group_id="chat"))
        async for _ in result.stream_events():
            pass
        return result


def test_a_run_that_may_pause_needs_a_named_session(gate, world):
    agent = guard_agent(agent_for(None, tools_of(world), Model([READ])), gate, pause=True)
    with pytest.raises(InvalidInput, match="named session"):
        Runner.run_sync(agent, "Go.")
    assert world.ran == []


def test_a_released_call_that_a_guardrail_stops_has_an_outcome(gate, world, records):
    stop = tool_input_guardrail(lambda _: ToolGuardrailFunctionOutput.reject_content("No."))
    agent = agent_for(None, tools_of(world, tool_input_guardrails=[stop]), Model([READ]))
    Runner.run_sync(guard_agent(agent, gate.session("chat"), pause=True), "Go.")
    assert (world.ran, [one["status"] for one in records(type="outcome")]) == ([], ["error"])


def test_resuming_a_paused_run_does_not_pass_a_tools_own_approval(gate, world):
    agent = agent_for(None, tools_of(world, needs_approval=True), Model([READ]))
    guard_agent(agent, gate.session("chat"), pause=True)
    result = Runner.run_sync(agent, Runner.run_sync(agent, "Go.").to_state())
    assert (len(result.interruptions), world.ran) == (1, [])
