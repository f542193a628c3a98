"""The proxy lives as long as its client and its upstream, and leaves nothing behind."""

import asyncio
import signal
import socket
import subprocess
import sys

import pytest

from custos.gate.result import Fingerprints
from custos.mcp.calls import McpCall
from custos.mcp.catalog import Catalog
from tests.mcp.support import HERE, TRUST_POLICY, Setup, cancellation, text_of, tool_call
from tests.support.instance import eventually, free_port


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state != "" and not state.startswith("Z")


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL], ids=["closed", "TERM", "KILL"])
def test_no_child_or_grandchild_is_left(start, ending):
    wire = start(upstream_options=["stubborn"])
    wire.request("ping")
    pids = (wire.folder / "pids").read_text().split()
    assert all(map(is_running, pids))
    if ending:
        wire.process.send_signal(ending)
    assert wire.close() == (-9 if ending == signal.SIGKILL else 0)
    assert eventually(lambda: not any(map(is_running, pids)))


def test_the_upstreams_death_is_reported(start):
    wire = start()
    assert wire.call("echo", {"exit": 7})["error"]["message"] == "The upstream server exited with status 7"
    assert wire.process.wait(30) == 7
    assert "exited with status 7" in (wire.folder / "stderr").read_text()
    assert [record["status"] for record in wire.setup.records("outcome")] == ["error"]


@pytest.mark.parametrize("how", ["cancels", "leaves"])
def test_the_upstream_is_told_when_a_running_call_loses_its_client(start, how):
    wire = start()
    wire.send(tool_call("a", "echo", {"hang": True}))
    eventually(lambda: wire.seen("tools/call"))
    if how == "cancels":
        wire.send(cancellation("a"))
    assert wire.close() == 0
    assert [message["params"]["requestId"] for message in wire.seen("notifications/cancelled")] == ["a"]
    assert [record["status"] for record in wire.setup.records("outcome")] == ["error"]


def test_a_call_cancelled_in_the_same_breath_never_runs(start):
    wire = start()
    wire.send(b'{"id":1,"method":"tools/call","params":{"name":"echo"}}\n'
              b'{"method":"notifications/cancelled","params":{"requestId":1}}')  # fmt: skip
    assert text_of(wire.ask(tool_call(2, "trash"))) == "trash"
    assert [message["id"] for message in wire.seen("tools/call")] == [2]


def test_the_key_never_reaches_the_upstream(start, tmp_path):
    setup, key = Setup(tmp_path), "a-key-of-a-usual-length"
    setup.env.update(CUSTOS_KEY=key, HEADER=f"Bearer {key}", GITHUB_TOKEN="theirs")
    environment = start(setup=setup).request("environment")["result"]
    assert key not in str(environment) and environment["GITHUB_TOKEN"] == "theirs"


def test_nothing_runs_while_custos_is_down(start, tmp_path):
    setup = Setup(tmp_path)
    setup.options = []
    setup.env.update(CUSTOS_URL=f"http://127.0.0.1:{free_port()}", CUSTOS_KEY="key")
    wire = start(setup=setup)
    wire.send(tool_call(1, "echo"))
    assert wire.request("ping")["id"] == "asked"
    assert "no answer from Custos" in text_of(wire.read())
    assert wire.seen("tools/call") == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give either"),
        (["--listen", "127.0.0.1:1"], "give either"),
        (["--listen", "8080", "--upstream", "http://127.0.0.1:1"], "HOST:PORT"),
        (["--listen", "127.0.0.1:0", "--upstream", "localhost"], "starts with http"),
        (["--", "no-such-program"], "can't start the upstream 'no-such-program'"),
    ],
)
def test_bad_usage_is_named(tmp_path, words, message):
    setup = Setup(tmp_path)
    done = subprocess.run(setup.proxy(*words), env=setup.env, input="", capture_output=True, text=True)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("closing", ["<&-", ">&-"])
def test_a_closed_standard_stream_is_refused(tmp_path, closing):
    setup = Setup(tmp_path)
    command = ["sh", "-c", f'"$@" {closing}', "sh", *setup.proxy("--", "cat")]
    done = subprocess.run(command, env=setup.env, input="", capture_output=True, text=True)
    assert done.returncode == 2 and "must be open" in done.stderr


def test_one_socket_may_be_both_input_and_output(tmp_path):
    setup, (ours, theirs) = Setup(tmp_path), socket.socketpair()
    command = setup.proxy("--", sys.executable, "-I", HERE / "scripted_server.py", tmp_path)
    with theirs, subprocess.Popen(command, env=setup.env, stdin=theirs, stdout=theirs), ours:
        ours.settimeout(60)
        ours.sendall(b'{"id":1,"method":"ping"}\n')
        assert b'"result"' in ours.recv(1000)


def test_calls_wait_for_a_silent_gate_side_by_side():
    names = ["a", "b", "c"]

    class SilentUntilAllHaveAsked(asyncio.Barrier):
        async def adescribe(self, tools):
            await self.wait()
            return Fingerprints({tool["name"]: tool["name"].upper() for tool in tools})

    async def fingerprints():
        catalog = Catalog(SilentUntilAllHaveAsked(len(names) + 1))
        catalog.learn({"tools": [{"name": name} for name in names]})
        calls = [catalog.fingerprint(McpCall(1, "tools/call", {"name": name}), None) for name in names]
        return await asyncio.wait_for(asyncio.gather(catalog.hidden({"tools": [{"name": "d"}]}), *calls), 10)

    assert asyncio.run(fingerprints()) == [set(), "A", "B", "C"]


def test_a_path_in_a_clients_settings_may_start_with_a_tilde(start, tmp_path):
    setup = Setup(tmp_path)
    setup.options = ["--policy", "~/policy.yaml", "--ledger", "~/client-home/ledger.jsonl"]
    setup.env["HOME"] = str(tmp_path)
    assert text_of(start(setup=setup).call("echo")) == "echo"
    assert [record["tool"] for record in setup.records()] == ["echo"]


@pytest.mark.parametrize("where", ["local", "server"])
@pytest.mark.parametrize("ending", ["closed", "TERM"])
def test_every_answered_call_has_its_outcome_after_an_orderly_exit(start, request, where, ending):
    instance = request.getfixturevalue("instance") if where == "server" else None
    wire = start(policy=TRUST_POLICY, instance=instance)
    for id in range(30):
        wire.send(tool_call(id, "fetch"))
    assert [text_of(wire.read()) for _ in range(30)] == ["fetch"] * 30
    if ending == "TERM":
        wire.process.terminate()
    assert wire.close() == 0
    assert [record["status"] for record in wire.setup.records("outcome")] == ["ok"] * 30
