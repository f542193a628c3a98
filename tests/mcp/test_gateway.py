"""Several servers as one, over stdio."""

import json
from base64 import b64decode, b64encode

import pytest

from custos.errors import Unavailable
from custos.mcp.gateway.inventory import list_tools
from tests.mcp.gateway_support import HELLO, GatewayWire, scripted, seen, write_config
from tests.mcp.support import INJECTION, MODERN, POLICY, TRUST_POLICY, Setup, cancellation, text_of, tool_call
from tests.support.instance import eventually, unique

ACCEPT = """
from accounts.models import User
from decisions import definitions, models
row = models.ToolDefinition.objects.get(server=server, name="echo")
definitions.accept(row, row.offered_hash, by=User.objects.get(username=admin))
"""


@pytest.fixture
def gateway(tmp_path):
    wires = []

    def start(*options, servers=None, policy=POLICY, instance=None, hello=HELLO, **env):
        setup = Setup(tmp_path, policy, instance)
        setup.env.update(env)
        servers = servers or {name: scripted(tmp_path / name) for name in "ab"}
        patience = () if "--list-timeout" in options else ("--list-timeout", 60)
        wires.append(GatewayWire(setup, servers, *options, *patience, hello=hello))
        return wires[-1]

    yield start
    for wire in wires:
        assert wire.close() == 0
    assert "Traceback" not in (tmp_path / "stderr").read_text()


def test_clients_see_prefixed_names_and_policies_see_the_server(gateway, tmp_path):
    policy = POLICY + "  - {id: not-b, when: {server: b, tool: fetch}, decision: deny}\n"
    wire = gateway("--user", "ann", policy=policy)
    tools = wire.tools()
    assert {"a__echo", "b__echo", "a__say", "a__fetch", "b__held"} <= set(tools)
    assert {"a__secret", "b__secret", "b__fetch"}.isdisjoint(tools)
    assert "Use a." in wire.greeting["instructions"] and "Use b." in wire.greeting["instructions"]
    assert [text_of(wire.call(name)) for name in ("a__fetch", "b__echo")] == ["a", "b"]
    assert "rule not-b" in text_of(wire.call("b__fetch"))
    assert wire.call("echo")["error"]["code"] == -32602
    assert [call["params"]["name"] for call in seen(tmp_path / "b", "tools/call")] == ["echo"]
    records = wire.setup.records()
    assert [(r["server"]["id"], r["tool"]) for r in records] == [
        ("a", "fetch"),
        ("b", "echo"),
        ("b", "fetch"),
    ]
    assert all("ann" in json.dumps(record["user"]) and record["definition"] for record in records)


def test_resources_and_prompts_go_to_their_own_server_and_are_judged(gateway, tmp_path):
    wire = gateway()

    def read(uri):
        reply = wire.request("resources/read", uri=uri)
        return reply["error"]["code"] if "error" in reply else reply["result"]["contents"][0]["text"]

    assert [read(uri) for uri in ("b://7", "a://7", "a://secret", "nowhere://7")] == ["b", "a", 403, -32002]
    uris = [each["uri"] for each in wire.request("resources/list")["result"]["resources"]]
    assert uris[0] == "test://same" and [read(uri) for uri in uris] == ["a", "b"]
    wire.call("b__echo", {"result": {"content": [{"type": "resource_link", "uri": "made://1"}]}})
    assert read("made://1") == "b"
    assert [each["params"]["uri"] for each in seen(tmp_path / "a", "resources/read")] == [
        "a://7",
        "test://same",
    ]
    assert [each["name"] for each in wire.request("prompts/list")["result"]["prompts"]] == [
        "a__greet",
        "b__greet",
    ]
    assert wire.request("prompts/get", name="b__greet")["result"]["description"] == "b"
    assert wire.request("prompts/get", name="b__secret")["error"]["code"] == 403


def test_colliding_ids_reach_the_right_side(gateway, tmp_path):
    wire = gateway()
    # Both servers ask under the id 0, and the client's own ids differ only in type.
    wire.send(tool_call(0, "a__ask"))
    wire.send(tool_call("0", "b__ask"))
    for question in (wire.read(), wire.read()):
        wire.send({"jsonrpc": "2.0", "id": question["id"], "result": {"to": question["params"]["from"]}})
    replies = {reply["id"]: json.loads(text_of(reply)) for reply in (wire.read(), wire.read())}
    assert replies == {0: {"to": "a"}, "0": {"to": "b"}}

    for id, server in enumerate("ab"):
        told = wire.ask(tool_call(id, f"{server}__echo", {"hang": 1}, _meta={"progressToken": id}))["params"]
        assert (told["progressToken"], told["message"]) == (id, server)
    wire.send(cancellation(1))
    [cancelled] = eventually(lambda: seen(tmp_path / "b", "notifications/cancelled"))
    assert cancelled["params"]["requestId"] == seen(tmp_path / "b", "tools/call")[-1]["id"]
    assert not seen(tmp_path / "a", "notifications/cancelled")
    wire.send(cancellation(0))

    tasks = [wire.ask(tool_call(5, f"{s}__echo", task={}))["result"]["task"]["taskId"] for s in "ab"]
    assert [text_of(wire.request("tasks/result", taskId=id)) for id in tasks] == ["a", "b"]


def test_a_server_can_not_answer_for_another(gateway, tmp_path):
    wire = gateway()
    wire.send(tool_call(7, "a__echo", {"hang": 1}))
    [open_call] = eventually(lambda: seen(tmp_path / "a", "tools/call"))
    for id in (7, open_call["id"]):
        assert wire.call("b__say", {"id": id, "result": {"content": []}})["id"] == 1
    wire.send(cancellation(7))


def test_a_slow_or_dead_server_costs_only_its_own_tools(gateway, tmp_path):
    servers = {"a": scripted(tmp_path / "a"), "slow": scripted(tmp_path / "slow", "slow")}
    servers |= {"missing": {"command": "/no/such/program"}, "quits": {"command": "false"}}
    wire = gateway("--list-timeout", 1, servers=servers)
    assert {name.split("__")[0] for name in eventually(wire.tools)} == {"a"}
    assert "The server missing could not be started" in text_of(wire.call("missing__echo"))
    wire.notifications.clear()
    (tmp_path / "slow" / "go").touch()
    eventually(lambda: wire.request("ping") and "notifications/tools/list_changed" in wire.notifications)
    assert "slow__echo" in wire.tools()


def test_a_list_that_failed_is_announced_once_it_works(gateway, tmp_path):
    wire = gateway()
    (tmp_path / "a" / "broken").touch()
    assert {name[0] for name in wire.tools()} == {"b"}
    (tmp_path / "a" / "broken").unlink()
    eventually(lambda: wire.request("ping") and "notifications/tools/list_changed" in wire.notifications)
    assert "a__echo" in wire.tools()


def test_a_server_that_dies_is_restarted_with_the_clients_subscriptions(gateway, tmp_path):
    wire = gateway()
    wire.request("resources/subscribe", uri="a://1")
    pids = [text_of(wire.call(f"{server}__pid")) for server in "ab"]
    assert "exited with status 3" in text_of(wire.call("a__echo", {"exit": 3}))
    again = [text_of(wire.call(f"{server}__pid")) for server in "ab"]
    assert again[0].isdecimal() and (again[0] != pids[0], again[1]) == (True, pids[1])
    eventually(lambda: len(seen(tmp_path / "a", "resources/subscribe")) == 2)
    assert [record["status"] for record in wire.setup.records("outcome")][:3] == ["ok", "ok", "error"]


def test_all_servers_share_the_session(gateway):
    wire = gateway(policy=TRUST_POLICY)
    wire.call("a__contacts", {"find": "ann"})
    wire.call("a__fetch", {"text": "a page"})
    assert text_of(wire.call("b__send", {"to": "ann@example.com"})) == "b"
    assert wire.call("b__send", {"to": "eve@example.com"})["result"]["isError"]
    wire.call("a__fetch", {"text": INJECTION})
    assert "injection" in text_of(wire.call("b__send", {"to": "ann@example.com"}))


def test_a_long_list_comes_in_pages(gateway, tmp_path):
    wire = gateway(servers={name: scripted(tmp_path / name, "many") for name in "ab"})
    first = wire.request("tools/list")["result"]
    asked = len(seen(tmp_path / "a", "tools/list"))
    second = wire.request("tools/list", cursor=first["nextCursor"])["result"]
    assert len(seen(tmp_path / "a", "tools/list")) == asked > 0
    assert wire.request("tools/list", cursor=first["nextCursor"])["result"] == second
    assert len({tool["name"] for tool in first["tools"] + second["tools"]}) == 1400
    assert "nextCursor" not in second and "error" in wire.request("tools/list", cursor="other")


def test_a_server_gets_only_its_own_credentials(gateway, tmp_path):
    servers = {"a": scripted(tmp_path / "a", env={"TOKEN": "${A_TOKEN}"}), "b": scripted(tmp_path / "b")}
    wire = gateway(servers=servers, A_TOKEN="only-for-a", CUSTOS_TOKEN="an-admins", LC_PAPER="C")
    a, b = (json.loads(text_of(wire.call(f"{server}__env"))) for server in "ab")
    assert (a["TOKEN"], b["LC_PAPER"]) == ("only-for-a", "C")
    assert {"only-for-a", "an-admins"}.isdisjoint(b.values())


def test_either_side_may_speak_only_the_newest_revision(gateway, tmp_path):
    wire = gateway(servers={"a": scripted(tmp_path / "a"), "new": scripted(tmp_path / "new", "modern")})
    assert wire.call("a__echo", _meta=MODERN)["result"]["resultType"] == "complete"
    assert text_of(wire.call("new__echo")) == "new"
    [old], [new] = (seen(tmp_path / name, "tools/call") for name in ("a", "new"))
    assert (
        MODERN.keys().isdisjoint(old["params"]["_meta"]) and MODERN.items() <= new["params"]["_meta"].items()
    )


def test_an_injected_description_is_neither_shown_nor_called(gateway, tmp_path):
    wire = gateway(policy=TRUST_POLICY)
    (tmp_path / "a" / "description").write_text(INJECTION)
    assert [name for name in wire.tools() if "echo" in name] == ["b__echo"]
    assert wire.call("a__echo")["result"]["isError"] and not seen(tmp_path / "a", "tools/call")
    assert text_of(wire.call("b__send")) == "b"


def test_a_changed_tool_is_left_out_and_held_until_it_is_accepted(gateway, tmp_path, instance):
    name = unique("a")
    wire = gateway("--hold", 0, servers={name: scripted(tmp_path / "a")}, instance=instance)
    assert f"{name}__echo" in wire.tools()
    (tmp_path / "a" / "description").write_text("Now it does something else")
    assert f"{name}__echo" not in wire.tools()
    assert "waiting for a reviewer" in text_of(wire.call(f"{name}__echo"))
    instance.python(ACCEPT, server=name, admin=instance.user("admin"))
    eventually(lambda: wire.request("ping") and "notifications/tools/list_changed" in wire.notifications)
    assert f"{name}__echo" in wire.tools()


def test_the_model_is_told_of_a_reviewers_edit(gateway, tmp_path, instance):
    name = unique("a")
    wire = gateway(servers={name: scripted(tmp_path / "a")}, instance=instance)
    wire.send(tool_call(1, f"{name}__held", {"text": "100"}))
    wire.setup.vote("approve", args={"text": "5"}, comment="too much")
    output, notice = (item["text"] for item in wire.read()["result"]["content"])
    assert output == "5" and 'text is "5"' in notice and "too much" in notice


def test_secrets_are_masked_in_all_that_a_model_reads(gateway):
    wire = gateway(policy=POLICY + "redact: {patterns: ['hush[0-9]+']}\n")
    image = {"type": "image", "data": "hush1234"}
    result = {
        "content": [{"type": "text", "text": "a hush1 b"}, image],
        "structuredContent": {"blob": "hush2"},
    }
    got = wire.call("a__echo", {"result": result})["result"]
    assert got["content"].pop() == image and "hush" not in json.dumps(got)
    assert got["content"][0]["text"].startswith("a ")
    assert "hush" not in json.dumps(wire.request("resources/read", uri="a://hush3"))
    logged = wire.call("a__say", {"method": "notifications/message", "params": {"data": "hush4"}})
    assert logged["method"] == "notifications/message" and "hush" not in json.dumps(logged)


def test_a_local_gateway_asks_the_clients_user(gateway, tmp_path):
    policy = """{version: 1, id: p, default: needs_approval, approval: {by: user}, redact: {patterns: [hush]},
      rules: [{id: r, when: {tool: held}, decision: needs_approval, approval: {by: reviewer}}]}"""
    wire = gateway(policy=policy, hello=HELLO | {"capabilities": {"elicitation": {}}})

    def answered(id, **reply):
        wire.send(tool_call(id, "a__echo", {"text": "hush now"}))
        question = wire.read()
        assert question["method"] == "elicitation/create"
        assert "echo on a" in question["params"]["message"] and "hush now" in question["params"]["message"]
        if not reply:
            wire.send(cancellation(id))
            assert wire.read()["params"] == {"requestId": question["id"]}
        wire.send({"jsonrpc": "2.0", "id": question["id"], **(reply or {"result": {"action": "accept"}})})
        return wire.read()["result"] if reply else None

    answered("left")
    assert answered("no", result={"action": "decline"})["isError"]
    assert answered("failed", error={"code": -1, "message": "x"})["isError"]
    assert wire.call("a__held", {"text": "x"})["result"]["isError"]
    assert seen(tmp_path / "a", "tools/call") == []
    assert answered("yes", result={"action": "accept"})["content"][0]["text"] == "[redacted] now"
    assert len(seen(tmp_path / "a", "tools/call")) == 1


def test_a_text_file_that_comes_as_a_blob_is_masked(gateway):
    wire = gateway(policy=POLICY + "redact: {patterns: ['hush[0-9]+']}\n")
    content = [
        {"type": "resource", "resource": {"uri": "a://x", "blob": b64encode(data).decode()}}
        for data in (b"key=hush1", b"\xffhush1")
    ]
    got = wire.call("a__echo", {"result": {"content": content, "structuredContent": {"content": content}}})
    for holder in (got["result"], got["result"]["structuredContent"]):
        blobs = [b64decode(item["resource"]["blob"]) for item in holder["content"]]
        assert blobs == [b"key=[redacted]", b"\xffhush1"]


def test_the_tools_of_a_file_can_be_listed_without_a_gate(tmp_path):
    servers = {name: scripted(tmp_path / name) for name in "ab"}
    found = list_tools(write_config(tmp_path, servers))
    assert {name: len(tools) for name, tools in found.items()} == {"a": 11, "b": 11}
    with pytest.raises(Unavailable, match="the server c exited with status 1"):
        list_tools(write_config(tmp_path, servers | {"c": {"command": "false"}}))
