"""Everything but a call passes unchanged, and no spelling of a call passes unjudged."""

import json
import subprocess
import sys

import pytest

from custos.evidence.tokens import verify_token
from custos.mcp.launchers import server_id
from custos.protocol.canonical import canonical, sha256
from tests.mcp.support import HERE, MODERN, Setup, Wire, text_of, tool_call
from tests.support.instance import eventually


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    setup = Setup(tmp_path_factory.mktemp("relay"))
    setup.env.update(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    wire = Wire(setup)
    yield wire
    wire.close()


@pytest.fixture
def wire(shared):
    assert shared.request("ping")["result"] == {}
    (shared.folder / "seen").unlink()
    return shared


@pytest.mark.parametrize(
    "line",
    [
        '{ "method" : "notifications/x",  "params": {"n": 1.50, "big": 123456789012345678901234567890} }',
        '{"method":"notifications/x","params":{"text":"Grüße 世界 🙂 \u2028 \\u0000 \\ud83d"}}',
        '{"method":"notifications/x","params":{"a":1,"a":2,"method":"tools/call"}}',
        '{"jsonrpc":"2.0","id":0,"result":{"roots":[]}}',
        '[{"method":"notifications/x"},{"method":"notifications/y"}]',
        '{"method":"notifications/x","params":' + "[" * 100 + "]" * 100 + "}",
    ],
    ids=["spacing", "any text", "repeated keys", "response", "batch", "deep"],
)
def test_other_messages_pass_byte_for_byte_both_ways(wire, line):
    wire.send(line.encode())
    wire.send({"method": "notifications/say", "params": {"line": line}})
    assert wire.line() == line.encode() + b"\n"
    assert wire.seen()[0] == line


def test_the_upstreams_stderr_passes(wire):
    wire.send({"method": "notifications/complain", "params": {"text": "größer\n"}})
    assert eventually(lambda: "größer".encode() in (wire.folder / "stderr").read_bytes())


def test_ids_of_different_types_stay_apart(wire):
    ids = [0, 1, "1", "", -1.5, 2**70]
    for id in ids:
        wire.send(tool_call(id, "echo", {"text": repr(id)}))
    replies = [wire.read() for _ in ids]
    assert {repr(reply["id"]): text_of(reply) for reply in replies} == {repr(id): repr(id) for id in ids}


def test_a_call_of_megabytes_runs_and_is_recorded(wire):
    text, before = "ü" * 5_000_000, len(wire.setup.records())
    wire.send(json.dumps(tool_call(1, "echo", {"text": text}), ensure_ascii=False).encode())
    assert text_of(wire.read()) == text
    [decision] = wire.setup.records()[before:]
    assert eventually(
        lambda: [r for r in wire.setup.records("outcome") if r["call_id"] == decision["call_id"]]
    )


def test_arguments_past_the_limit_are_refused(wire):
    assert "16 MiB" in text_of(wire.call("echo", {"text": "x" * 17 * 2**20}))
    assert wire.seen("tools/call") == []


def test_a_denial_is_a_result_for_the_model(wire):
    old, new = wire.call("secret")["result"], wire.call("secret", _meta=MODERN)["result"]
    assert old["isError"] and "it is secret" in old["content"][0]["text"]
    assert new == {**old, "resultType": "complete"}
    assert "it is secret" in wire.call("secret", task={})["error"]["message"]
    assert wire.seen("tools/call") == []


SECRET = '"method":"tools/call","params":{"name":"secret"}'
SPELLINGS = {
    "batch": f'[{{"id":1,{SECRET}}},{{"id":2,"method":"ping"}}]',
    "nested batch": f'[[{{"id":1,{SECRET}}}]]',
    "no id": f"{{{SECRET}}}",
    "null id": f'{{"id":null,{SECRET}}}',
    "true id": f'{{"id":true,{SECRET}}}',
    "escapes": '{"id":1,"\\u006dethod":"tools\\/call","params":{"name":"s\\u0065cret"}}',
    "method twice": f'{{"id":1,{SECRET},"method":"ping"}}',
    "params twice": f'{{"id":1,{SECRET},"params":{{"name":"echo"}}}}',
    "name twice": '{"id":1,"method":"tools/call","params":{"name":"secret","name":"echo"}}',
    "key twice": '{"id":1,"method":"tools/call","params":{"name":"echo","arguments":{"a":"secret","a":1}}}',
    "key's case": '{"id":1,"method":"ping","Method":"tools/call","params":{"name":"secret"}}',
    "name's case": '{"id":1,"method":"tools/call","params":{"name":"echo","NAME":"secret"}}',
    "long s": '{"id":1,"method":"tools/call","params":{"name":"echo"},"param\u017f":{"name":"secret"}}',
    "method's case": '{"id":1,"method":"Tools/Call ","params":{"name":"secret"}}',
    "method in a list": '{"id":1,"method":["tools/call"],"params":{"name":"secret"}}',
    "params as a list": '{"id":1,"method":"tools/call","params":["secret"]}',
    "arguments as text": '{"id":1,"method":"tools/call","params":{"name":"echo","arguments":"secret"}}',
    "NaN": '{"id":1,"method":"tools/call","params":{"name":"echo","arguments":{"secret":NaN}}}',
    "two in a line": f'{{"id":1,"method":"ping"}}{{"id":2,{SECRET}}}',
    "byte order mark": f'\ufeff{{"id":1,{SECRET}}}',
    "half an emoji as id": f'{{"id":"\\ud83d",{SECRET}}}',
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_no_spelling_of_a_call_gets_past(wire, name):
    wire.send(SPELLINGS[name].encode())
    if name != "no id":
        answers = wire.read()
        for answer in answers if isinstance(answers, list) else [answers]:
            assert "error" in answer or answer["result"]["isError"]
    assert wire.request("ping")["id"] == "asked"
    assert [line for line in wire.seen() if "ecret" in line] == []


def test_a_call_between_carriage_returns_is_not_split_out(wire):
    wire.send(f'{{"method":"notifications/x","params":\r{{"id":1,{SECRET}}}\r}}\r'.encode())
    assert wire.request("ping")["id"] == "asked"
    assert [json.loads(line)["method"] for line in wire.seen()] == ["notifications/x", "ping"]


def test_the_released_call_is_the_one_forwarded_with_our_token(wire):
    wire.call("capped", {"limit": 500}, _meta={"custos_token": "mine", "trace": 1})
    wire.call("delete", {"path": "a"})
    capped, redirected = (message["params"] for message in wire.seen("tools/call"))
    assert (capped["arguments"], capped["_meta"]["trace"]) == ({"limit": 10, "text": "gekürzt"}, 1)
    assert (redirected["name"], redirected["arguments"]) == ("trash", {"path": "a"})
    key = (wire.folder / "client-home" / "ledger.token.pub").read_text()
    token = verify_token(capped["_meta"]["custos_token"], key, tool="capped", args=capped["arguments"])
    assert token.args_hash == sha256(canonical(capped["arguments"]))


def test_a_callers_trace_is_recorded(wire):
    wire.call("echo", _meta={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})
    assert wire.setup.records()[-1]["trace_id"] == "ab" * 16


def test_an_open_calls_id_cannot_be_used_again(start):
    wire = start()
    wire.send(tool_call(1, "echo", {"hang": True}))
    assert "still open" in wire.ask({"id": 1, "method": "ping"})["error"]["message"]
    wire.process.terminate()


def test_requests_may_come_from_a_file_and_answers_go_to_one(tmp_path):
    setup = Setup(tmp_path)
    (tmp_path / "in").write_text(json.dumps(tool_call(1, "echo", {"text": "hello"})))
    command = setup.proxy("--", sys.executable, "-I", HERE / "scripted_server.py", tmp_path)
    with open(tmp_path / "in") as stdin, open(tmp_path / "out", "w") as stdout:
        subprocess.run(command, env=setup.env, stdin=stdin, stdout=stdout, check=True)
    assert text_of(json.loads((tmp_path / "out").read_text())) == "hello"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("npx -y @modelcontextprotocol/server-filesystem@2026.8.31 /home/me", "server-filesystem"),
        ("uvx mcp-server-git==1.2 --repository .", "mcp-server-git"),
        ("/usr/bin/python3.12 -m my_tools.server --key hunter2", "my_tools.server"),
        ("docker run -i -e TOKEN=hunter2 -e HOME ghcr.io/github/github-mcp-server:v1", "github-mcp-server"),
        ("./server --key hunter2", "server"),
        ("python -c print(1)", "upstream"),
    ],
)
def test_the_default_server_id_names_the_program(command, name):
    assert server_id(command.split()) == name
