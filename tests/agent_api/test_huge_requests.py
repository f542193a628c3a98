"""A request of megabytes is settled by a child process, and gets what a small one would."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from custos.protocol.canonical import canonical, salted
from decisions.large_requests import HUGE_BYTES
from tests.agent_api.conftest import Client
from tests.agent_api.test_bad_input import replies, stream
from tests.support.instance import Instance, eventually
from tests.support.processes import children, is_running, needs_proc

HUGE = {"text": "é" * HUGE_BYTES, "whole": 2.0, "big": 2**70}


def child_of(instance):
    [pid] = children(instance.web.pid, "spawn_main")
    return pid


def test_it_is_recorded_once_with_the_hash_of_its_arguments(agent):
    first = agent.call("read", HUGE, id="once", token=True)
    assert first["decision"] == "allow" and agent.call("read", HUGE, id="once", token=True) == first
    assert agent.post("calls", {"tool": "read", "args": HUGE | {"more": 1}, "id": "once"}).status_code == 409
    assert agent.post("calls/once/outcome", {"status": "ok"}).status_code == 200
    [record] = agent.records(tool="read")
    assert record["args_hash"] == salted(bytes.fromhex(first["salt"]), canonical(HUGE))


def test_it_is_denied_rewritten_and_checked_like_any_other(agent):
    assert agent.call("unknown", HUGE)["decision"] == "deny"
    assert agent.call("search", HUGE | {"limit": 99})["args"] == HUGE | {"limit": 10}
    assert agent.post("check", {"tool": "delete", "args": HUGE}).json()["tool"] == "trash"
    assert [record["tool"] for record in agent.records()] == ["unknown", "search"]


def test_it_is_held_and_released(agent):
    held = agent.call("pay", HUGE)
    agent.instance.vote("approve", call_id=held["id"])
    assert agent.post(f"calls/{held['id']}/claim").json()["args"] == HUGE


def test_bad_input_is_named(agent):
    body = b'{"tool":"read","args":{"a":"%s","a":1}}' % (b"x" * HUGE_BYTES)
    assert agent.post("calls", content=body).json()["error"]["code"] == "duplicate_key"


def test_on_the_stream_each_gets_its_own_answer(agent):
    held = agent.call("hurry")["id"]
    with stream(agent) as connection:
        for ref, tool in enumerate(["read", "unknown"]):
            connection.send(json.dumps({"ref": ref, "op": "call", "body": {"tool": tool, "args": HUGE}}))
        connection.send(f'{{"ref":2,"op":"status","id":"{held}","body":{{"wait":20{" " * HUGE_BYTES}}}}}')
        answers = replies(connection, 3)
    assert [answers[ref]["body"]["decision"] for ref in (0, 1)] == ["allow", "deny"]
    assert answers[2]["body"]["status"] == "expired"


@needs_proc
def test_a_child_that_hangs_or_dies_costs_only_its_own_request(own_instance):
    agent = Client(own_instance)
    agent.call("read", HUGE)
    os.kill(child := child_of(own_instance), signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(agent.post, "calls", {"tool": "read", "args": HUGE, "id": "stuck"})
        try:
            assert {agent.call("read")["decision"] for _ in range(50)} == {"allow"} and not stuck.done()
        finally:
            os.kill(child, signal.SIGKILL)
        assert stuck.result().status_code in (200, 503)  # 200 if it arrived after the kill
    assert agent.call("read", HUGE, id="stuck")["decision"] == "allow"
    assert len(agent.records(call_id="stuck")) == 1


@needs_proc
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_child_ends_with_the_server(tmp_path, how):
    with Instance(tmp_path) as instance:
        Client(instance).call("read", HUGE)
        child = child_of(instance)
        instance.web.send_signal(how)
        instance.web.wait(30)
        eventually(lambda: not is_running(child))
    assert "Traceback" not in instance.log.read_text()
