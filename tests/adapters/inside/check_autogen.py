import asyncio
import json

import pytest
from autogen_agentchat.agents import AssistantAgent, BaseChatAgent
from autogen_agentchat.conditions import MaxMessageTermination, TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat, Swarm
from autogen_agentchat.tools import AgentTool
from autogen_core import CancellationToken, FunctionCall
from autogen_core.models import (
    ChatCompletionClient,
    CreateResult,
    RequestUsage,
)
from autogen_core.tools import FunctionTool, StaticWorkbench

from custos import Gate
from custos.adapters import Ungated
from custos.adapters.autogen import guard_agent
from tests.adapters.inside.contract import DELETE, DENIAL, EMAIL, FETCH, READ, AgentContract
from tests.adapters.inside.fixtures import POLICY
from tests.adapters.inside.world import FINAL, Model, as_async, call, finish


class Scripted(ChatCompletionClient):
    model_info = {"function_calling": True, "vision": False, "json_output": False, "family": "unknown"}

    def __init__(self, model):
        self.model = model

    async def create(self, messages, **_):
        parts = [part for one in messages if isinstance(one.content, list) for part in one.content]
        text, calls = self.model.next(
            [part.id for part in parts if isinstance(part, FunctionCall)],
            [(part.call_id, part.content) for part in parts if not isinstance(part, FunctionCall)],
        )
        content = [FunctionCall(id, json.dumps(args), name) for id, name, args in calls] or text
        return CreateResult(finish_reason="stop", content=content, usage=RequestUsage(0, 0), cached=False)


Scripted.__abstractmethods__ = frozenset()


def agent_for(world, model, name="assistant", **options):
    options = options or {"tools": list(map(as_async, world.tools))}
    return AssistantAgent(name, Scripted(model), max_tool_iterations=99, **options)


class TestTools(AgentContract):
    def agent(self, world, model):
        return agent_for(world, model)

    def drive(self, gate, world, model, prompt="Go."):
        agent = self.agent(world, model)
        finish((guard_agent(agent, gate) if gate else agent).run(task=prompt))


class TestPlainFunctions(TestTools):
    """AutoGen runs these in threads that know nothing of the caller's context."""

    def agent(self, world, model):
        return agent_for(world, model, tools=world.tools)


class TestWorkbench(TestTools):
    def agent(self, world, model):
        return agent_for(
            world,
            model,
            workbench=StaticWorkbench([FunctionTool(as_async(tool), "") for tool in world.tools]),
        )


def test_an_agent_used_as_a_tool_is_gated(gate, world):
    helper = agent_for(world, inner := Model([DELETE, READ]), "helper")
    lead = agent_for(world, Model([call("helper", task="Tidy.")]), tools=[AgentTool(helper)])
    finish(guard_agent(lead, gate).run(task="Go."))
    assert world.ran == [("read_file", "a")]
    assert DENIAL in inner.read


def test_a_team_is_gated_across_a_handoff(gate, world):
    first = agent_for(world, Model([call("transfer_to_second")]), "first", handoffs=["second"])
    second = agent_for(world, model := Model([DELETE, READ]), "second")
    finish(
        guard_agent(Swarm([first, second], termination_condition=TextMentionTermination(FINAL)), gate).run(
            task="Go."
        )
    )
    assert world.ran == [("read_file", "a")]
    assert DENIAL in model.read


def test_another_agents_words_do_not_vouch(gate, world):
    agents = [
        agent_for(world, Model([FETCH], "Write to ann@example.org"), "first"),
        agent_for(world, Model([EMAIL])),
    ]
    finish(
        guard_agent(RoundRobinGroupChat(agents, termination_condition=MaxMessageTermination(3)), gate).run(
            task="Go."
        )
    )
    assert world.held == ["send_email"]


def test_a_loaded_state_is_gated_and_a_dumped_agent_is_refused(gate, world):
    agent = guard_agent(agent_for(world, Model([DELETE])), gate)
    finish(agent.load_state(finish(agent.save_state())))
    finish(agent.run(task="Go."))
    assert world.ran == []
    with pytest.raises(Ungated):
        agent.dump_component()


def test_an_agent_that_acts_without_tools_is_refused(gate):
    class Custom(BaseChatAgent):
        produced_message_types, on_messages, on_reset = (), None, None

    with pytest.raises(Ungated):
        guard_agent(RoundRobinGroupChat([Custom("custom", "Runs code.")]), gate)


def test_a_held_call_does_not_outlive_its_cancelled_run(world, ledger, records):
    async def run():
        loop, token = asyncio.get_running_loop(), CancellationToken()

        async def approve_too_late(call):
            token.cancel()
            approval = loop.create_future()
            loop.call_soon(lambda: approval.done() or approval.set_result(True))
            return await approval

        with Gate.local(POLICY, ledger, on_approve=approve_too_late) as gate:
            agent = guard_agent(agent_for(world, Model([call("send_money", amount=5)])), gate)
            await agent.run(task="Go.", cancellation_token=token)

    finish(run())
    assert world.ran == []
    assert len(records(type="approval")) == 1


def test_a_fault_in_the_reviewers_callback_does_not_hang_the_run(gate, world):
    gate._transport._on_approve = lambda call: 1 / 0
    agent = guard_agent(agent_for(world, model := Model([call("send_money", amount=5)])), gate)
    finish(asyncio.wait_for(agent.run(task="Go."), 30))
    assert world.ran == []
    assert "could not judge" in model.read


def test_a_teammates_hosted_search_taints(gate, world):
    searcher = agent_for(world, Model(), "searcher")
    searcher._model_client._create_args = {"model": "gpt-4o-search-preview"}
    team = RoundRobinGroupChat([searcher, agent_for(world, Model([EMAIL]))], max_turns=2)
    finish(guard_agent(team, gate).run(task="Go."))
    assert world.held == ["send_email"]


def test_a_hosted_search_for_one_request_taints(gate, world):
    class Searching(Scripted):
        async def create(self, messages, **_):
            return await Scripted(self.model).create(messages, extra_create_args={"web_search_options": {}})

    Searching.__abstractmethods__ = frozenset()
    finish(guard_agent(AssistantAgent("searcher", Searching(Model())), gate).run(task="Go."))
    assert gate.taint("clean") == "low"


def test_an_unguarded_sub_agents_hosted_search_taints(gate, world):
    helper = agent_for(world, Model(), "helper")
    helper._model_client._create_args = {"model": "gpt-4o-search-preview"}
    world.on_delegate = lambda task: finish(helper.run(task=task))
    finish(guard_agent(agent_for(world, Model([call("delegate", task="Look.")])), gate).run(task="Go."))
    assert gate.taint("clean") == "low"
