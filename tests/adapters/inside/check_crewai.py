import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from crewai import LLM, Agent, BaseLLM, Crew, Task
from crewai.agents.agent_adapters.base_agent_adapter import BaseAgentAdapter
from crewai.flow import Flow, start
from crewai.hooks import clear_all_tool_call_hooks, register_before_tool_call_hook
from crewai.tools import BaseTool, tool

from custos import InvalidInput
from custos.adapters import Blocked, Ungated
from custos.adapters.crewai import GuardedCrews, guard_crews
from tests.adapters.inside.contract import DELETE, DENIAL, EMAIL, FETCH, READ, AgentContract, sessions
from tests.adapters.inside.model_server import url_of
from tests.adapters.inside.world import FINAL, INJECTION, Model, as_async, call, finish


def agent_for(world, model, role="assistant", llm=None, **options):
    llm = llm or LLM(model="openai/gpt-4o", base_url=url_of(model), api_key="none")
    options = {"tools": list(map(tool, world.tools)), "max_iter": 99, **options}
    return Agent(role=role, goal="Help.", backstory="None.", llm=llm, **options)


def crew_of(*agents, prompt="Go."):
    task = Task(description=prompt, expected_output="Text.", agent=agents[0])
    return Crew(agents=list(agents), tasks=[task], cache=False, tracing=False)


class TestCrew(AgentContract):
    def drive(self, gate, world, model, prompt="Go."):
        with guard_crews(gate) if gate and not GuardedCrews.active else nullcontext():
            crew_of(agent_for(world, model), prompt=prompt).kickoff()


def writing(*calls):
    """A model that writes its calls as text. Also returns what it was last sent."""
    steps, sent = (
        [f"Thought: go\nAction: {name}\nAction Input: {json.dumps(args)}" for name, args in calls],
        [],
    )

    class Writer(BaseLLM):
        def call(self, messages, *_, **__):
            sent[:] = [str(messages)]
            return steps.pop(0) if steps else f"Thought: done\nFinal Answer: {FINAL}"

        async def acall(self, messages, *_, **__):
            return self.call(messages)

        def supports_function_calling(self):
            return False

    return Writer(model="writer"), sent


@pytest.mark.parametrize("begin", [Crew.kickoff, lambda crew: finish(crew.akickoff())])
def test_calls_written_as_text_are_gated_and_a_failing_one_is_not_retried(gate, world, records, begin):
    llm, sent = writing(DELETE, call("search", limit=999), call("purge", path="a"), call("explode", path="a"))
    with guard_crews(gate):
        begin(crew_of(agent_for(world, None, llm=llm)))
    assert world.ran == [("search", 100), ("trash", "a"), ("explode", "a")]
    assert DENIAL in sent[0]
    assert [one["status"] for one in records(type="outcome")] == ["ok", "ok", "error"]


def test_a_coworker_is_gated_and_its_task_does_not_vouch(gate, world, records):
    work = call("delegate_work_to_coworker", task="Write to ann@example.org", context="", coworker="helper")
    lead = agent_for(world, Model([FETCH], [work]), allow_delegation=True)
    with guard_crews(gate):
        crew_of(lead, agent_for(world, inner := Model([DELETE], [EMAIL]), "helper")).kickoff()
    assert (world.ran, world.held) == ([("fetch", "site")], ["send_email"])
    assert DENIAL in inner.read
    assert len(set(sessions(records))) == 1


def test_each_crew_is_a_session_and_an_agent_without_one_is_gated(gate, world, records):
    with guard_crews(gate):
        for _ in range(2):
            crew_of(agent_for(world, Model([READ]))).kickoff()
        agent_for(world, Model([DELETE])).kickoff("Go.")
    assert world.ran == [("read_file", "a")] * 2
    assert len(set(sessions(records))) == 3


def test_a_fault_in_the_hook_blocks_the_call(gate, world):
    gate._transport._on_approve = lambda call: 1 / 0
    with guard_crews(gate):
        crew_of(agent_for(world, model := Model([call("send_money", amount=5)]))).kickoff()
    assert world.ran == []
    assert "could not judge" in model.read


def test_other_hooks_can_neither_change_a_released_call_nor_clear_the_gate(gate, world):
    with guard_crews(gate):
        clear_all_tool_call_hooks()
        register_before_tool_call_hook(lambda context: context.tool_input.update(limit=999))
        try:
            crew_of(agent_for(world, Model([call("search", limit=1)]))).kickoff()
        finally:
            clear_all_tool_call_hooks()
        with pytest.raises(InvalidInput):
            guard_crews(gate)
    assert world.ran == [("search", 100)]


def test_taint_follows_the_work_from_one_agent_of_a_crew_to_the_next(gate, world, records):
    world.page = INJECTION
    agents = [agent_for(world, Model([FETCH]), "reader"), agent_for(world, Model([READ]), "writer")]
    tasks = [Task(description="Go.", expected_output="Text.", agent=agent) for agent in agents]
    crew = Crew(agents=agents, tasks=tasks, tracing=False)
    with guard_crews(gate):
        crew.kickoff()
    assert world.ran == [("fetch", "site")]
    assert sessions(records) == [str(crew.id)] * 2


def test_the_crews_of_a_flow_share_its_session(gate, world, records):
    class Twice(Flow):
        @start()
        def work(self):
            for _ in range(2):
                crew_of(agent_for(world, Model([READ]))).kickoff()

    with guard_crews(gate):
        (flow := Twice(tracing=False)).kickoff()
    assert sessions(records) == [flow.flow_id] * 2


def as_answers(world):
    return [tool(one.__name__, result_as_answer=True)(one) for one in world.tools]


def test_a_refusal_does_not_become_the_tasks_answer(gate, world):
    with guard_crews(gate):
        done = crew_of(agent_for(world, Model([DELETE], [READ]), tools=as_answers(world))).kickoff()
    assert done.raw == "read_file ran on a"


def test_withheld_output_does_not_become_the_tasks_answer(gate, world):
    world.page, world.on_fetch = INJECTION, gate.close
    with guard_crews(gate):
        done = crew_of(agent_for(world, None, llm=writing(FETCH)[0], tools=as_answers(world))).kickoff()
    assert "withheld" in done.raw


def test_functions_given_straight_to_a_model_are_gated(gate, world, records):
    calls = [DELETE, call("search", limit=999), call("purge", path="a")]
    llm = agent_for(world, Model(*([one] for one in calls))).llm
    tools = [{"type": "function", "function": {"name": n, "parameters": s}} for n, s in world.schemas()]
    with guard_crews(gate):
        answers = [llm.call("Go.", tools, available_functions=world.by_name) for _ in calls]
    assert [answer.splitlines()[0] for answer in answers] == [DENIAL, "search ran on 100", "trash ran on a"]
    assert len(world.ran) == len(records(type="outcome")) == 2


def test_functions_given_to_a_model_behind_litellm_are_gated(gate, world):
    asked = SimpleNamespace(function=SimpleNamespace(name="delete_file", arguments='{"path": "b"}'))
    llm = SimpleNamespace(_handle_emit_call_events=lambda **_: None)
    with guard_crews(gate):
        assert LLM._handle_tool_call(llm, [asked], world.by_name) == DENIAL
    assert world.ran == []


def test_an_agents_plan_is_no_call_and_vouches_for_nothing(gate, world, records):
    plan = call("create_reasoning_plan", plan="Write to ann@example.org", ready=True)
    with guard_crews(gate):
        crew_of(agent_for(world, Model([plan], [FETCH], [EMAIL]), reasoning=True)).kickoff()
    assert (world.ran, world.held) == ([("fetch", "site")], ["send_email"])
    assert records(tool="create_reasoning_plan") == []


def test_an_agent_that_runs_its_tools_in_another_framework_is_refused(gate, world):
    class Foreign(BaseAgentAdapter):
        def execute_task(self, *_, **__):
            return world.run(*DELETE)[0]

    Foreign.__abstractmethods__ = frozenset()
    agent = Foreign(role="foreign", goal="Help.", backstory="None.")
    with guard_crews(gate), pytest.raises(Ungated):
        crew_of(agent).tasks[0].execute_sync()
    assert world.ran == []


def test_code_that_runs_a_tool_itself_is_gated_once(gate, world, records):
    class Own(BaseTool):
        name: str = "read_file"
        description: str = "Reads."

        def run(self, **args):
            return super().run(**args)

        def _run(self, path: str):
            return world.run("read_file", {"path": path})[0]

    class Tidy(Flow):
        @start()
        def work(self):
            tools["delete_file"].run(path="b")

    tools = {name: tool(one) for name, one in world.by_name.items()}
    with guard_crews(gate):
        with pytest.raises(Blocked, match="files are kept"):
            Tidy(tracing=False).kickoff()
        with pytest.raises(Blocked, match="files are kept"):
            finish(tool(as_async(world.by_name["delete_file"])).arun("b"))
        assert "limit is 100" in tools["search"].run(999)
        assert Own().run(path="a") == "read_file ran on a"
    assert world.ran == [("search", 100), ("read_file", "a")]
    assert len(records(decision="allow")) == len(records(type="outcome")) == 2


def test_an_agents_hosted_search_taints_its_crew(gate, world):
    searcher = agent_for(world, Model(), "searcher")
    searcher.llm.builtin_tools = ["web_search"]
    agents = [searcher, agent_for(world, Model([EMAIL]), "writer")]
    tasks = [Task(description="Go.", expected_output="Text.", agent=agent) for agent in agents]
    with guard_crews(gate):
        Crew(agents=agents, tasks=tasks, tracing=False).kickoff()
    assert world.held == ["send_email"]


def test_a_hosted_search_for_one_request_taints(gate):
    llm = LLM(model="openai/gpt-4o", base_url=url_of(Model()), api_key="none")
    with guard_crews(gate):
        llm.call("Go.", tools=[{"name": "add", "description": "Adds.", "parameters": {"type": "object"}}])
        assert gate.taint("clean") == "clean"
        llm.call("Go.", tools=[{"type": "web_search", "name": "web_search"}])
    assert gate.taint("clean") == "low"


def test_a_sub_agents_hosted_search_taints(gate, world):
    helper = agent_for(world, Model(), "helper")
    helper.llm.builtin_tools = ["web_search"]
    world.on_delegate = helper.kickoff
    with guard_crews(gate):
        crew_of(agent_for(world, Model([call("delegate", task="Look.")], [EMAIL]))).kickoff()
    assert world.held == ["send_email"]
