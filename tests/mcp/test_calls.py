"""Resources, prompts and unknown requests are calls, and the model hears of a change to any call."""

import json

import pytest

from tests.mcp.support import Setup, Wire, text_of, tool_call
from tests.support.instance import eventually

POLICY = """
version: 1
id: mcp-calls
default: deny
rules:
  - {id: notes, when: {tool: resources/read, args.uri: "file:///notes/a"}, decision: allow}
  - {id: moved, when: {tool: resources/read, args.uri: old}, decision: transform, set: {args.uri: new}}
  - {id: to-a-tool, when: {tool: resources/read, args.uri: tool}, decision: redirect, to: trash}
  - {id: greet, when: {tool: prompts/get, args.name: greet, args.arguments.text: hi}, decision: allow}
  - {id: custom, when: {tool: custom/echo, args.n: 1}, decision: allow}
  - {id: cap, when: {tool: capped}, decision: transform, set: {args.limit: 10}}
  - {id: rewritten, when: {tool: capped}, decision: allow}
  - {id: new, when: {tool: resources/read, args.uri: new}, decision: allow}
  - {id: redirected, when: {tool: trash}, decision: allow}
  - {id: pay, when: {tool: echo, args.amount: {lte: 1000}}, decision: allow}
  - {id: files, when: {tool: fetch, args.path: {under: FOLDER/notes}}, decision: allow}
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    wire = Wire(Setup(folder, POLICY.replace("FOLDER", str(folder))))
    yield wire
    wire.close()


@pytest.fixture
def wire(shared):
    assert shared.request("ping")["result"] == {}
    (shared.folder / "seen").unlink()
    return shared


@pytest.mark.parametrize(
    ("method", "allowed", "denied"),
    [
        ("resources/read", {"uri": "file:///notes/a"}, {"uri": "file:///private/b"}),
        ("prompts/get", {"name": "greet", "arguments": {"text": "hi"}}, {"name": "greet"}),
        ("custom/echo", {"n": 1}, {"n": 2}),
    ],
)
def test_only_an_allowed_request_reaches_the_upstream(wire, method, allowed, denied):
    assert "result" in wire.request(method, **allowed)
    assert wire.setup.records()[-1]["tool"] == method
    for spelling in (method, method.upper()):
        assert wire.request(spelling, **denied)["error"]["code"] == 403
    assert "batch" in wire.ask([{"id": 1, "method": method, "params": allowed}])[0]["error"]["message"]
    wire.send({"method": method, "params": allowed})
    wire.request("ping")
    [request, _] = map(json.loads, wire.seen())
    assert request["params"].pop("_meta").keys() == {"custos_token"} and request["params"] == allowed


def test_a_rule_for_resources_releases_no_tool_and_no_second_uri(wire):
    assert "error" in wire.call("resources/read", {"uri": "file:///notes/a"})
    assert "error" in wire.request("resources/read", uri="file:///notes/a", URI="file:///private/b")
    assert "redirects" in wire.request("resources/read", uri="tool")["error"]["message"]
    assert wire.seen() == []


def test_a_number_that_would_lose_digits_is_refused(wire):
    line = json.dumps(tool_call(1, "echo", {"amount": 7})).replace("7", "1000.00000000000005")
    assert "more digits" in text_of(wire.ask(line.encode()))
    assert wire.seen("tools/call") == []


def test_a_link_does_not_lead_out_of_an_allowed_folder(wire):
    (notes := wire.folder / "notes").mkdir()
    (notes / "out").symlink_to(wire.folder)
    assert text_of(wire.call("fetch", {"path": f"{notes}/a"})) == "fetch"
    assert "denied" in text_of(wire.call("fetch", {"path": f"{notes}/out/policy.yaml"}))


def test_the_model_is_told_of_a_rewrite(wire):
    output, notice = wire.call("capped", {"limit": 99})["result"]["content"]
    assert output["text"] == "capped" and "limit is 10" in notice["text"]
    output, notice = wire.request("resources/read", uri="old")["result"]["contents"]
    assert output["text"] == "new" and 'uri is "new"' in notice["text"]
    created = {"resultType": "task", "taskId": "t1"}
    assert wire.call("capped", {"task": created})["result"] == created
    assert "limit is 10" in wire.request("tasks/get", taskId="t1")["result"]["result"]["content"][1]["text"]


def test_the_model_is_told_of_an_edit_with_the_comment_and_the_output_keeps_its_digits(start, instance):
    wire = start(instance=instance)
    wire.send(tool_call(1, "held", {"amount": 100, "hang": True}))
    wire.setup.vote("approve", args={"amount": 5, "hang": True}, comment="five is enough")
    eventually(lambda: wire.seen("tools/call"))
    reply = '{"id":1,"result":{"content":[],"structuredContent":{"rate":1.000000000000000001}}}'
    wire.send({"method": "notifications/say", "params": {"line": reply}})
    result = json.loads(wire.line(), parse_float=str)["result"]
    [notice] = result["content"]
    assert "amount is 5" in notice["text"] and "five is enough" in notice["text"]
    assert result["structuredContent"] == {"rate": "1.000000000000000001", "custos_notice": notice["text"]}
