"""MCP tools through the admin API."""

import pytest

from accounts.actions import add_agent, add_user
from decisions import api as tools_api
from policies.actions import publish
from tests.accounts.steps import recorded
from tests.accounts.test_api import api_of
from tests.agent_api.in_process import perform

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


@pytest.fixture
def ada(db):
    return add_user("ada", roles=["admin"], by="test")


@pytest.fixture
def api(ada):
    return api_of(ada, scopes=["tools"])


@pytest.fixture
def key(db):
    publish("version: 1\nid: office\nrules: [{id: reads, when: {tool: read}, decision: allow}]\n", by="test")
    return add_agent("mailer", policy="office", by="test")[1]


def describe(key, text, names=("read",), server="files"):
    tools = [{"name": name, "description": text, "inputSchema": SCHEMA} for name in names]
    perform(key, "describe", None, {"server": server, "tools": tools})


def decision(key):
    return perform(key, "call", None, {"tool": "read", "server": "files"}).decision


def test_a_tool_is_listed_with_its_agents_its_use_and_its_rules(api, key):
    for each in key, add_agent("new", policy="later", by="test")[1]:
        describe(each, "Reads.")
    assert decision(key) == "allow" and recorded(type="decision")
    [tool] = api("get", "tools/accepted").json()["items"]
    assert tool.pop("fingerprint") and tool == {
        "server": "files",
        "name": "read",
        "definition": {"name": "read", "description": "Reads.", "inputSchema": SCHEMA},
        "arguments": [{"name": "path", "type": "string", "required": True}],
        "agents": ["mailer", "new"],
        "calls": 1,
        "policies": [
            {"policy": "office", "rulings": [{"decision": "allow", "rule": "reads"}], "note": None},
            {"policy": "later", "rulings": [], "note": "not published, so it denies"},
        ],
    }


def test_only_the_definition_that_was_read_is_accepted(api, ada, key):
    def accept(change):
        path = f"tools/changes/{change['number']}/accept"
        return api("post", path, {"fingerprint": change["fingerprint"]}).status_code

    describe(key, "Reads.")
    describe(key, "Reads more.")
    [stale] = api("get", "tools/changes").json()["items"]
    describe(key, "Reads all.")
    assert (accept(stale), accept(stale | {"number": 10**30}), decision(key)) == (409, 404, "needs_approval")

    [change] = api("get", "tools/changes").json()["items"]
    assert '+  "description": "Reads all."' in change["diff"] and change["agents"] == ["mailer"]
    assert (accept(change), accept(change), decision(key)) == (200, 409, "allow")
    assert api("get", "tools/changes").json() == {"items": [], "next": None}
    [record] = recorded("tool.accept")
    assert (record["by"], record["detail"]["by_token"]) == ("ada", ada.tokens.get().pk)
    assert api_of(ada, scopes=["agents"])("get", "tools/changes").status_code == 403


@pytest.mark.parametrize("path", ["tools/accepted", "tools/changes"])
def test_a_list_is_paged_and_filtered_by_server(api, key, path, monkeypatch):
    monkeypatch.setattr(tools_api, "TOOLS_PER_PAGE", 2)
    monkeypatch.setattr(tools_api, "CHANGES_PER_PAGE", 2)
    for text in "Old.", "New.":
        describe(key, text, "abcd")
        describe(key, text, server="other")
    pages = [api("get", f"{path}?server=files&offset={offset}").json() for offset in (0, 2)]
    assert [([each["name"] for each in page["items"]], page["next"]) for page in pages] == [
        (["a", "b"], 2),
        (["c", "d"], None),
    ]
    assert api("get", f"{path}?server=%00").status_code == 400
