import pytest

from tests.lifecycle.gates import Clock, Local, Server


@pytest.fixture
def clock():
    with Clock() as running:
        yield running


@pytest.fixture(params=["server", "local"])
def gate_on(request, tmp_path, clock):
    """Makes a gate of each kind on a policy."""
    gates = []

    def gate_on(policy, name="bot"):
        if request.param == "server":
            request.getfixturevalue("db")
        gates.append(Server(policy, name) if request.param == "server" else Local(policy, tmp_path, name))
        return gates[-1]

    yield gate_on
    for gate in gates:
        gate.close()
