"""One card, one execution."""

from itertools import islice

import pytest

from custos.evidence.tokens import verify_token
from tests.mcp.support import MODERN, cancellation, text_of, tool_call
from tests.support.instance import eventually


def test_a_held_call_blocks_no_other_and_runs_as_edited(start, instance):
    wire = start(instance=instance)
    waiting = wire.ask(tool_call("h", "held", {"text": "asked", "progress": 1}, _meta={"progressToken": 0}))
    assert (waiting["method"], waiting["params"]["progressToken"]) == ("notifications/progress", 0)
    wire.send(tool_call("e", "echo"))
    progress = [waiting["params"]["progress"]]

    def next_reply():
        while "method" in (message := wire.read()):
            progress.append(message["params"]["progress"])
        return message

    assert next_reply()["id"] == "e"
    wire.setup.vote("approve", args={"text": "edited", "progress": 1})
    assert text_of(next_reply()) == "edited"
    assert len(progress) > 1 and progress == sorted(set(progress))
    ran, key = wire.seen("tools/call")[-1]["params"], (instance.home / "keys" / "token.pub").read_text()
    assert verify_token(ran["_meta"]["custos_token"], key, tool="held", args=ran["arguments"])


def test_a_repeat_picks_up_the_call_until_it_is_claimed(start, instance):
    wire = start("--hold", "0.1", instance=instance)
    for args in ({"a": 1, "b": 2}, {"b": 2, "a": 1.0}):
        assert "Call again" in text_of(wire.call("held", args))
    assert len(wire.setup.cards()) == 1
    wire.setup.vote("approve")
    assert text_of(wire.call("held", {"a": 1, "b": 2})) == "held"
    assert "Call again" in text_of(wire.call("held", {"a": 1, "b": 2}))
    assert (len(wire.seen("tools/call")), len(wire.setup.records())) == (1, 2)


def test_a_repeat_hears_the_reviewers_refusal(start, instance):
    wire = start("--hold", "0", instance=instance)
    wire.call("held")
    wire.setup.vote("deny", comment="not on a Friday")
    assert "not on a Friday" in text_of(wire.call("held"))
    assert wire.seen("tools/call") == []


def test_a_repeat_during_the_wait_takes_the_call_over(start, instance):
    wire = start(instance=instance)
    for id in (1, 2):
        wire.send(tool_call(id, "held", _meta={"progressToken": id}))
        eventually(lambda id=id: wire.read()["params"]["progressToken"] == id)
    wire.setup.vote("approve")
    answers = (message for message in iter(wire.read, None) if "id" in message)
    replies = {reply["id"]: text_of(reply) for reply in islice(answers, 2)}
    assert "sent again" in replies[1] and replies[2] == "held"
    assert (len(wire.seen("tools/call")), len(wire.setup.records())) == (1, 1)


@pytest.mark.parametrize("how", ["cancels", "leaves", "leaves after call again", "is terminated"])
def test_the_card_goes_with_the_client(start, instance, how):
    wire = start("--hold", "0" if "again" in how else "45", instance=instance)
    wire.send(tool_call(1, "held"))
    eventually(wire.setup.cards)
    if how == "cancels":
        wire.send(cancellation(1))
    elif how == "is terminated":
        wire.process.terminate()
    else:
        assert "again" not in how or "Call again" in text_of(wire.read())
        wire.close()
    eventually(lambda: not wire.setup.cards(), timeout=15)
    assert [record["status"] for record in wire.setup.records("approval")] == ["cancelled"]
    assert wire.seen("tools/call") == []


@pytest.mark.parametrize(
    "asked", [{"requestState": "s1"}, {"inputRequests": {"q": {}}}], ids=["state", "none"]
)
def test_a_retry_after_input_required_continues_once_with_no_second_card(start, instance, asked):
    wire, args = start("--hold", "0", instance=instance), {"ask": asked}
    retry = {"inputResponses": {}, "_meta": MODERN} | {k: v for k, v in asked.items() if k == "requestState"}
    wire.call("held", args, _meta=MODERN)
    wire.setup.vote("approve")
    assert wire.call("held", args, _meta=MODERN)["result"]["resultType"] == "input_required"

    assert "Call again" in text_of(wire.call("held", args | {"other": 1}, **retry))
    assert text_of(wire.call("held", args, **retry)) == "held"
    assert len(wire.setup.cards()) == 1
    assert "Call again" in text_of(wire.call("held", args, **retry))
    wire.close()
    first, second = wire.setup.records("outcome")
    assert (first["call_id"], second["leg"], len(wire.seen("tools/call"))) == (second["call_id"], 1, 2)


def test_a_made_up_request_state_continues_nothing(start):
    wire = start()
    wire.call("echo", {"ask": {"requestState": "s1"}})
    assert wire.call("secret", {"ask": {"requestState": "s1"}}, requestState="s1")["result"]["isError"]


def test_without_a_server_a_held_call_is_refused(start):
    wire = start()
    assert "needs a reviewer" in text_of(wire.call("held"))
    assert wire.seen("tools/call") == []
