import json

import pytest

from custos import Gate
from custos.policy import load_policy
from tests.agent_api.conftest import POLICY
from tests.support.instance import unique


@pytest.fixture(params=["websocket", "http", "local"])
def make_gate(request, tmp_path):
    """Makes gates of each kind on a policy. `gate.records()` gives that agent's records."""
    gates = []

    def make_gate(policy=POLICY):
        text, name = policy.format(id=unique("policy")), unique("agent")
        if request.param == "local":
            ledger = tmp_path / "ledger.jsonl"
            gate = Gate.local(load_policy(text), ledger, actor=name)
            everything = lambda: map(json.loads, ledger.read_bytes().splitlines())  # noqa: E731
        else:
            instance = request.getfixturevalue("instance")
            gate, everything = instance.gate(text, name, transport=request.param), instance.records
        gate.records = lambda: [r for r in everything() if r.get("actor", {}).get("id") == name]
        gates.append(gate)
        return gate

    yield make_gate
    for gate in gates:
        gate.close()


@pytest.fixture
def gate(make_gate):
    return make_gate()
