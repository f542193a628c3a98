"""What a model is given of a tool's output or exception, and when the outcome is recorded."""

import json
import threading

import pytest
from websockets.sync.server import serve

from custos import Gate, Unavailable

POLICY = """
version: 1
id: {id}
default: allow
redact: {{patterns: ["PIN-[0-9]+"]}}
rules:
  - {{id: cap, when: {{tool: search}}, decision: transform, set: {{args.limit: 10}}}}
  - {{id: own, when: {{tool: mine, user.id: "7"}}, decision: deny}}
"""
NOTICE = "The policy changed this call before Custos released it: limit is 10."


class Opaque(Exception):
    def __str__(self):
        return "it is PIN-1"


def raising(error):
    def tool(**_):
        raise error

    return tool


def test_output_and_yielded_items_are_masked(make_gate):
    gate = make_gate(POLICY)
    assert gate.call("read", fn=lambda: {"code": ["PIN-1"]}).result == {"code": ["[redacted]"]}

    @gate.tool
    def lines():
        yield from ("a", "PIN-1")

    assert list(lines()) == ["a", "[redacted]"]


def test_an_exception_is_masked_and_tells_of_the_change(make_gate):
    gate = make_gate(POLICY)
    for error in (ValueError("bad PIN-1"), OSError(2, "no PIN-1", "PIN-2"), KeyError(5), Opaque()):
        with pytest.raises(RuntimeError if isinstance(error, Opaque) else type(error)) as raised:
            gate.call("search", {"limit": 99}, raising(error))
        assert "PIN" not in str(raised.value) and str(raised.value).count(NOTICE) == 1


def test_a_users_id_may_be_a_number(make_gate):
    gate = make_gate(POLICY)
    assert [gate.check("mine", user=user).rule for user in (7, {"id": 7})] == ["own", "own"]


def test_an_outcome_that_was_lost_is_sent_before_the_next_call(gate, monkeypatch):
    ask, down, sent = gate._transport.ask, True, []

    def flaky(request):
        if down and request.op == "outcome":
            raise Unavailable("the server is restarting")
        sent.append(request.op)
        return ask(request)

    monkeypatch.setattr(gate._transport, "ask", flaky)
    gate.finish(gate.authorize("read"), error=True)
    with pytest.raises(Unavailable):
        gate.authorize("read")
    down = False
    assert gate.authorize("read") and gate.authorize("read")
    assert sent == ["call", "outcome", "call", "call"]


def test_a_call_waits_behind_an_outcome_that_the_server_was_too_busy_for():
    seen = []

    def answer(socket):
        for frame in socket:
            for line in map(json.loads, frame.splitlines()):
                status, body = 200, {"decision": "allow", "rule": "", "reason": "", "policy_hash": ""}
                if line["op"] == "outcome" and seen.count("outcome") < 2:
                    status, body = 503, {"error": {"code": "busy", "message": "not now"}}
                seen.append(line["op"])
                socket.send(json.dumps({"ref": line["ref"], "status": status, "body": body}).encode())

    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with Gate.connect(f"http://127.0.0.1:{server.socket.getsockname()[1]}", "key") as gate:
            gate.call("first", fn=lambda: None)
            gate.check("first")  # Its answer comes after the outcome's refusal.
            gate.authorize("second")
    assert [op for op in seen if op != "check"] == ["call", "outcome", "outcome", "outcome", "call"]
