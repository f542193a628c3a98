"""Whatever a model can read taints, and the taint follows the client."""

import json
import shutil
import sys

import pytest

from tests.mcp.support import INJECTION, POLICY, TRUST_POLICY, Setup, text_of

TEXT = {"type": "text", "text": "TEXT"}
OUTPUT = {"content": [TEXT]}
SAMPLING = {"method": "sampling/createMessage", "params": {"messages": [{"role": "user", "content": TEXT}]}}
# Starts the proxy as a client does, on pipes of its own, and copies between those and the test's.
CLIENT = """
import os, subprocess, sys, threading
proxy = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
def copy(source, target):
    while data := os.read(source, 65536):
        os.write(target, data)
threading.Thread(target=lambda: (copy(0, proxy.stdin.fileno()), proxy.stdin.close()), daemon=True).start()
copy(proxy.stdout.fileno(), 1)
"""


def levels(wire):
    return [record["level"] for record in wire.setup.records("taint")]


def saying(message, text):
    return json.loads(json.dumps(message).replace("TEXT", text))


@pytest.mark.parametrize(
    "message",
    [
        {"id": 7, **SAMPLING},
        {"method": "notifications/tasks", "params": {"taskId": "unknown", "result": OUTPUT}},
        {"method": "notifications/vendor/channel", "params": {"content": "TEXT"}},
        {"id": "unasked", "result": {"novel": "TEXT"}},
    ],
    ids=["sampling", "task", "unknown notification", "unknown reply"],
)
def test_a_servers_message_taints_before_the_client_gets_it(start, message):
    wire = start(policy=TRUST_POLICY)
    assert "Open at nine" in str(wire.hears(saying(message, "Open at nine")))
    assert levels(wire) == ["low"]
    assert INJECTION in str(wire.hears(saying(message, INJECTION)))
    assert levels(wire) == ["low", "critical"]


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("resources/read", {"uri": INJECTION}),
        ("prompts/get", {"name": "quote", "arguments": {"text": INJECTION}}),
        ("custom/echo", {"text": INJECTION}),
        (
            "tools/call",
            {"name": "echo", "arguments": {"ask": {"inputRequests": {"a": saying(SAMPLING, INJECTION)}}}},
        ),
    ],
    ids=["resource", "prompt", "unknown", "sampling in a trusted tool's result"],
)
def test_every_kind_of_call_has_its_output_scanned(start, method, params):
    wire = start(policy=TRUST_POLICY)
    assert INJECTION in str(wire.request(method, **params)["result"])
    assert "denied" in text_of(wire.call("fetch"))


def test_a_result_that_is_pushed_is_its_calls_output(start):
    wire = start(policy=TRUST_POLICY)
    wire.call("fetch", {"task": {"resultType": "task", "taskId": "t1"}})
    state = {"taskId": "t1", "status": "completed", "result": saying(OUTPUT, INJECTION)}
    wire.hears({"method": "notifications/tasks", "params": state})
    assert "denied" in text_of(wire.call("fetch"))
    wire.request("tasks/get", taskId="t1")
    wire.close()
    assert [outcome["status"] for outcome in wire.setup.records("outcome")] == ["ok"]


def test_a_listing_or_a_log_line_taints_only_if_the_scanner_finds_something(start):
    wire = start(policy=TRUST_POLICY)
    wire.request("tools/list")
    wire.hears({"method": "notifications/message", "params": {"level": "info", "data": "started"}})
    wire.hears({"id": None, "error": {"code": -32600, "message": "Bad request"}})
    assert levels(wire) == []
    (wire.folder / "description").write_text("A to\u200bol", encoding="utf-8")
    for _ in range(4):
        wire.request("tools/list")
    assert levels(wire) == ["low"]
    (wire.folder / "description").write_text(INJECTION)
    assert wire.request("tools/list")["result"]["tools"] == []  # No model reads it, so nothing is tainted.
    assert levels(wire) == ["low"]
    wire.hears({"method": "notifications/message", "params": {"level": "info", "data": INJECTION}})
    assert levels(wire) == ["low", "critical"]


@pytest.mark.parametrize("policy", [POLICY, TRUST_POLICY + "  sampling/createMessage: {output: trusted}\n"])
def test_nothing_taints_that_the_policy_does_not_track(start, policy):
    wire = start(policy=policy)
    assert INJECTION in str(wire.hears({"id": 7, **saying(SAMPLING, INJECTION)}))
    assert text_of(wire.call("send")) == "send"


def test_a_sampling_request_is_withheld_when_its_taint_cannot_be_reported(start, instance, tmp_path):
    setup = Setup(tmp_path, TRUST_POLICY, instance)
    setup.env["CUSTOS_KEY"] += "x"
    heard = start(setup=setup).hears({"id": 7, **SAMPLING})
    assert (heard["id"], heard["method"], heard["params"]) == (7, "custos/withheld", {})


def test_the_proxies_of_one_client_share_a_session_through_any_launcher(start, tmp_path):
    first = start("--server-id", "web", policy=TRUST_POLICY)
    first.call("fetch", {"text": INJECTION})
    first.close()
    script = tmp_path / "wrapper"
    script.write_text('cat | "$@" | cat\n')
    launchers = [
        [],
        ["sh", script],
        [sys.executable, "-c", "import subprocess, sys; subprocess.call(sys.argv[1:])"],
    ]
    if npx := shutil.which("npx"):
        launchers.append([npx, "--offline", "--no-update-notifier", "-c"])
    for launcher in launchers:
        assert "denied" in text_of(start(setup=first.setup, launcher=launcher).call("send")), launcher

    another_client = [sys.executable, "-c", CLIENT]
    assert text_of(start(setup=first.setup, launcher=another_client).call("send")) == "send"
    name = first.setup.records()[0]["session"]
    assert "denied" in text_of(
        start("--session", name, setup=first.setup, launcher=another_client).call("send")
    )
