"""A tool's definition changes while one of its calls is held."""

import pytest

from approvals.actions import cast_vote
from approvals.models import Approval
from custos.mcp.tool_definitions import fingerprint
from decisions.definitions import accept
from decisions.models import ToolDefinition
from policies.actions import publish
from tests.approvals.office import POLICY, events
from tests.policies.conftest import Caller


@pytest.fixture
def agent(db):
    publish(POLICY, by="root")
    return Caller("office", "bot")


def offer(agent, name, description, server="files"):
    tool = {"name": name, "description": description}
    agent.request("describe", None, {"server": server, "tools": [tool]})
    return fingerprint(tool)


def approve(agent, tool, by, **fields):
    agent(tool, id="c", server="files", **fields)
    cast_vote(Approval.objects.get().pk, "approve", by=by)


def claim(agent):
    return agent.request("claim", "c", {"claimant": "me"})


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("changed_before", [False, True])
def test_a_change_that_the_card_did_not_show_stops_the_release(agent, ana, named, changed_before):
    seen = offer(agent, "pay", "first")
    if changed_before:
        seen = offer(agent, "pay", "second")
    approve(agent, "pay", ana, definition=seen if named else None)
    offer(agent, "pay", "third")
    assert "definition changed after" in claim(agent)["error"]["message"]
    assert [event["status"] for event in events(action="claim")] == ["denied"]


def test_so_does_a_change_to_the_tool_that_the_call_was_redirected_to(agent, ana):
    offer(agent, "trash", "first")
    approve(agent, "delete", ana, args={"path": "a"})
    offer(agent, "trash", "second")
    assert claim(agent)["error"]["code"] == "denied"


def test_a_change_that_the_card_showed_is_released(agent, ana):
    offer(agent, "pay", "first")
    approve(agent, "pay", ana, definition=offer(agent, "pay", "second"))
    assert claim(agent)["tool"] == "pay"


def test_an_accepted_change_or_another_tools_stops_nothing(agent, ana):
    for name, server in ("pay", "files"), ("pay", "bank"), ("other", "files"):
        offer(agent, name, "first", server)
    approve(agent, "pay", ana)
    offer(agent, "pay", "second", "bank")
    offer(agent, "other", "second")
    changed = offer(agent, "pay", "second")
    accept(ToolDefinition.objects.get(name="pay", server="files"), changed, by="root")
    assert claim(agent)["tool"] == "pay"
