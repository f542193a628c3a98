import os

import pytest

from tests.mcp.node import node
from tests.mcp.support import HERE, POLICY, Setup, Wire, lines_of, sdk_server, serving
from tests.support.instance import free_port


@pytest.fixture
def start(tmp_path):
    """`start(*options, instance=, policy=)`: a stdio proxy in front of the scripted server."""
    wires = []

    def start(*options, instance=None, policy=POLICY, setup=None, **more):
        wires.append(Wire(setup or Setup(tmp_path, policy, instance), *options, **more))
        return wires[-1]

    yield start
    for wire in wires:
        wire.close()


@pytest.fixture(scope="session")
def everything():
    port = free_port()
    program, *arguments = node("server-everything", "streamableHttp")
    command = [program, "--require", HERE / "loopback.cjs", *arguments]
    with serving(command, port, {"PATH": os.environ["PATH"], "PORT": str(port)}) as url:
        yield url


@pytest.fixture(scope="session")
def python_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python-server")
    with sdk_server(folder) as url:
        yield url, folder / "ran"


@pytest.fixture
def ran(python_server):
    """`ran()`: the Python server's tool runs during this test."""
    python_server[1].unlink(missing_ok=True)
    return lambda: lines_of(python_server[1])
