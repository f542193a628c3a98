import pytest
from haystack import component
from haystack.components.agents import Agent
from haystack.dataclasses import ChatMessage, ToolCall
from haystack.tools import AgentTool, create_tool_from_function

from custos.adapters import Ungated
from custos.adapters.haystack import guard_agent
from tests.adapters.inside.contract import DELETE, DENIAL, READ, AgentContract
from tests.adapters.inside.world import Model, call, finish

GO = [ChatMessage.from_user("Go.")]


@component
class Scripted:
    def __init__(self, model):
        self.model = model

    @component.output_types(replies=list[ChatMessage])
    def run(self, messages: list[ChatMessage], tools=None):
        text, calls = self.model.next(
            [one.id for message in messages for one in message.tool_calls],
            [(one.origin.id, one.result) for message in messages for one in message.tool_call_results],
        )
        calls = [ToolCall(tool_name=name, arguments=args, id=id) for id, name, args in calls]
        return {"replies": [ChatMessage.from_assistant(text, tool_calls=calls)]}


def tools_of(world):
    return list(map(create_tool_from_function, world.tools))


def agent_for(gate, tools, model, **options):
    agent = Agent(chat_generator=Scripted(model), tools=tools, **options)
    return guard_agent(agent, gate) if gate else agent


class TestAgent(AgentContract):
    def drive(self, gate, world, model, prompt="Go."):
        agent_for(gate, tools_of(world), model).run([ChatMessage.from_user(prompt)])


class TestAsyncAgent(AgentContract):
    def drive(self, gate, world, model, prompt="Go."):
        finish(agent_for(gate, tools_of(world), model).run_async([ChatMessage.from_user(prompt)]))


def test_a_clone_and_tools_given_for_one_run_are_gated(gate, world):
    agent_for(gate, tools_of(world)[:1], Model([DELETE, READ])).clone().run(GO, tools=tools_of(world))
    assert world.ran == [("read_file", "a")]


def test_a_refused_call_meets_no_exit_condition(gate, world):
    agent_for(gate, tools_of(world), Model([DELETE], [READ]), exit_conditions=["delete_file", "text"]).run(GO)
    assert world.ran == [("read_file", "a")]


def test_an_agent_used_as_a_tool_is_gated(gate, world):
    helper = AgentTool(
        agent_for(None, tools_of(world), inner := Model([DELETE, READ])), name="helper", description="Helps."
    )
    agent_for(gate, [helper], Model([call("helper", messages=[{"role": "user", "content": "Tidy."}])])).run(
        GO
    )
    assert world.ran == [("read_file", "a")]
    assert DENIAL in inner.read


def test_serializing_does_not_drop_the_gate_silently(gate):
    agent = agent_for(gate, None, Model())
    agent.chat_generator.to_dict = dict
    with pytest.raises(Ungated):
        agent.to_dict()


def test_a_clone_with_hooks_of_its_own_keeps_the_gate(gate, world):
    agent_for(gate, tools_of(world), Model([DELETE, READ])).clone(hooks={}).run(GO)
    assert world.ran == [("read_file", "a")]


def test_a_call_released_beside_one_whose_review_fails_has_an_outcome(gate, world, records):
    gate._transport._on_approve = lambda call: 1 / 0
    with pytest.raises(ZeroDivisionError):
        agent_for(gate, tools_of(world), Model([READ, call("send_money", amount=5)])).run(GO)
    assert (world.ran, [one["status"] for one in records(type="outcome")]) == ([], ["error"])


def test_a_generators_hosted_search_taints(gate):
    generator = Scripted(Model())
    generator.generation_kwargs = {"tools": [{"type": "web_search"}]}
    guard_agent(Agent(chat_generator=generator), gate).run(GO)
    assert gate.taint("clean") == "low"


@component
class Configurable:
    @component.output_types(replies=list[ChatMessage])
    def run(self, messages: list[ChatMessage], tools=None, generation_kwargs=None):
        return {"replies": [ChatMessage.from_assistant("Found.")]}


def test_a_hosted_search_for_one_run_taints(gate):
    agent = guard_agent(Agent(chat_generator=Configurable()), gate)
    agent.run(GO, generation_kwargs={"temperature": 0})
    assert gate.taint("clean") == "clean"
    finish(agent.run_async(GO, generation_kwargs={"tools": [{"type": "web_search"}]}))
    assert gate.taint("clean") == "low"


def test_an_unguarded_sub_agents_hosted_search_taints(gate, world):
    helper = Agent(chat_generator=Configurable())
    world.on_delegate = lambda _: helper.run(GO, generation_kwargs={"web_search_options": {}})
    agent_for(gate, tools_of(world), Model([call("delegate", task="Look.")])).run(GO)
    assert gate.taint("clean") == "low"
