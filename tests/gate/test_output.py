"""What a model is given of a tool's output or exception, and when the outcome is recorded."""

import asyncio
import json
import subprocess
import threading
import traceback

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


PIN = "PIN-" + "1"


def chained(how):
    try:
        {}[PIN]
    except KeyError as cause:
        error = LookupError("no such code")
        error.add_note(PIN)
        if how == "context":
            raise error  # noqa: B904
        raise error from (cause if how == "cause" else None)


def caught(gate, style, tool):
    """Return what a caller catches from a gated tool that is plain, async or a generator."""

    async def later():
        tool()

    def yielding():
        yield tool()

    with pytest.raises(BaseException) as raised:
        if style == "async":
            asyncio.run(gate.acall("read", fn=later))
        else:
            list(gate.call("read", fn=tool if style == "plain" else yielding).result)
    return raised.value


@pytest.mark.parametrize("style", ["plain", "async", "generator"])
@pytest.mark.parametrize("how", ["cause", "context", "hidden"])
def test_an_exceptions_chain_and_notes_are_masked(make_gate, style, how):
    error = caught(make_gate(POLICY), style, lambda: chained(how))
    shown = "".join(traceback.format_exception(error))
    assert PIN not in shown and "in chained" in shown and ("KeyError" in shown) == (how != "hidden")
    assert (type(error), error.__notes__) == (LookupError, ["[redacted]"])
    assert repr(error.__context__) == "KeyError('[redacted]')" and error.__context__.__context__ is None
    assert error.__cause__ is (error.__context__ if how == "cause" else None)


def test_a_groups_members_are_masked_and_the_tools_own_are_not_changed(make_gate):
    clean = TypeError("fine")
    group = ExceptionGroup(PIN, [clean, ExceptionGroup("inner", [ValueError(PIN), Opaque()])])
    error = caught(make_gate(POLICY), "plain", raising(group))
    assert (type(error), error.message, error.exceptions[0]) == (ExceptionGroup, "[redacted]", clean)
    assert [repr(member) for member in error.exceptions[1].exceptions] == [
        "ValueError('[redacted]')",
        "RuntimeError('Opaque: it is [redacted]')",
    ]
    assert PIN not in repr(error) and group.exceptions[1].exceptions[0].args == (PIN,)


def test_a_failed_command_keeps_its_type_and_its_masked_output(make_gate):
    def tool():
        subprocess.run(["sh", "-c", f"echo {PIN}; exit 3"], check=True, capture_output=True, text=True)

    error = caught(make_gate(POLICY), "plain", tool)
    assert (type(error), error.returncode, error.stdout) == (subprocess.CalledProcessError, 3, "[redacted]\n")
    assert PIN not in str(error) + repr(error) and error.__context__ is None


@pytest.mark.parametrize(
    "make",
    [
        SystemExit,
        lambda text: FileNotFoundError(2, "gone", text),
        lambda text: OSError(18, "across", "a", None, text),
        lambda text: SyntaxError("bad", ("f.py", 1, 1, text)),
        lambda text: ImportError("no", name=text),
        lambda text: UnicodeDecodeError("ascii", text.encode(), 0, 2, "bad"),
        lambda text: json.JSONDecodeError("bad", text, 0),
        lambda text: BaseExceptionGroup("g", [KeyboardInterrupt(), ValueError(text)]),
    ],
)
def test_a_masked_exception_is_the_one_that_the_masked_text_would_give(make_gate, make):
    error, expected = caught(make_gate(POLICY), "plain", raising(make(PIN))), make("[redacted]")
    assert (type(error), str(error)) == (type(expected), str(expected))
    assert repr((error.__reduce__()[1], vars(error))) == repr((expected.__reduce__()[1], vars(expected)))


def test_an_exception_with_no_secret_is_the_same_object(make_gate):
    assert caught(make_gate(POLICY), "plain", raising(error := ValueError("fine"))) is error


def test_a_refusal_names_a_rule_with_no_reason_once(make_gate):
    denied = make_gate(POLICY).check("mine", user=7)
    assert denied.refusal == "Custos denied this call (rule own). The tool did not run."
    assert denied.reason == "denied by rule own"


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
