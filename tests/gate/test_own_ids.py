"""Calls with an id of the caller's own, which any process may ask for or resume."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from custos import Gate, InvalidInput
from custos.errors import Conflict, NotFound
from tests.gate.test_calling import never
from tests.support.instance import unique

POLICY = """
version: 1
id: {id}
default: allow
tools:
  pay: {{risk: low}}
rules:
  - {{id: held, when: {{tool: pay}}, decision: needs_approval}}
"""
#: Asks for a held call, and ends.
ASK = """
import json, sys
from custos import Gate
gate = getattr(Gate, sys.argv[1])(**json.loads(sys.argv[2]))
print(gate.authorize("pay", {"amount": 5}, id="order-7", wait=0).status)
"""


class Agent:
    """One agent's gates, of one kind. `approve` returns a gate on which the held call is then approved."""

    def __init__(self, kind, request, folder):
        text, self.gates = POLICY.format(id=unique("policy")), []
        if kind == "local":
            (policy := folder / "policy.yaml").write_text(text)
            self.way, self.options = "local", {"policy": str(policy), "ledger": str(folder / "ledger.jsonl")}
        else:
            self.instance, self.name = request.getfixturevalue("instance"), unique("agent")
            key = self.instance.agent(text, self.name)
            self.way, self.options = "connect", {"url": self.instance.url, "key": key, "transport": kind}

    def gate(self, **options):
        self.gates.append(getattr(Gate, self.way)(**self.options, **options))
        return self.gates[-1]

    def approve(self, call_id):
        if self.way == "local":
            return self.gate(on_approve=lambda call: True)
        self.instance.vote("approve", call_id=call_id, agent=self.name)
        return self.gate()


@pytest.fixture(params=["websocket", "http", "local"])
def agent(request, tmp_path):
    yield (agent := Agent(request.param, request, tmp_path))
    for gate in agent.gates:
        gate.close()


def test_of_all_who_call_with_one_id_one_runs(agent):
    ran = []

    def call(gate):
        return gate.call("read", {"n": 1}, lambda n: ran.append(n), id=7)

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(call, [agent.gate(), agent.gate()] * 3))
    assert (ran, sorted(one.status for one in results)) == ([1], ["allowed"] + ["duplicate"] * 5)
    assert {(one.id, one.trace_id) for one in results} == {("7", results[0].trace_id)}
    assert all("already released" in one.refusal for one in results if not one)
    assert agent.gate().resume("7").status == "duplicate"
    with pytest.raises(Conflict, match="different call"):
        agent.gate().call("read", {"n": 2}, never, id=7)


def test_a_call_outlives_its_process_and_taints_whoever_resumes_it(agent):
    command = [sys.executable, "-c", ASK, agent.way, json.dumps(agent.options)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "pending\n"
    assert agent.gate().resume("order-7", wait=0).status == "pending"
    assert agent.gate().authorize("pay", {"amount": 5}, id="order-7", wait=0).status == "pending"

    gate = agent.approve("order-7")
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(gate.resume, ["order-7"] * 4))
    assert sorted(one.status for one in results) == ["claimed"] + ["duplicate"] * 3
    (permit,) = filter(None, results)
    assert (permit.tool, permit.args, permit.notice) == ("pay", {"amount": 5}, "")
    gate.finish(permit, "Paid.")
    assert gate.taint("clean") == "low"
    assert gate.call("pay", {"amount": 5}, never, id="order-7").status == "duplicate"


def test_an_interrupted_caller_leaves_the_card_standing(agent):
    async def interrupt():
        options = {"on_approve": lambda call: asyncio.sleep(3600)} if agent.way == "local" else {}
        gate = agent.gate(**options)
        waiting = asyncio.create_task(gate.acall("pay", {}, never, id="order-8"))
        await asyncio.to_thread(agent.gate().authorize, "pay", id="order-8", wait=0)
        waiting.cancel()
        await asyncio.wait([waiting])

    asyncio.run(interrupt())
    assert agent.approve("order-8").call("pay", {}, lambda: "paid", id="order-8").result == "paid"


def test_a_call_is_cancelled_by_its_id(agent):
    gate = agent.gate()
    gate.authorize("pay", id="order-9", wait=0)
    assert gate.cancel("order-9")
    assert gate.resume("order-9").status == "cancelled"
    with pytest.raises(NotFound):
        gate.resume("order-10")


def test_a_decorated_tool_takes_no_id(gate):
    with pytest.raises(InvalidInput, match="names one call"):
        gate.tool(id="order-7")(never)
