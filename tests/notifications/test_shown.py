"""What `approval.show` lets into notifications."""

import json

import pytest

from approvals.actions import cast_vote
from approvals.shown import values_of
from custos.call import Call
from policies.actions import publish
from tests.notifications.slack_stand_in import words

POLICY = """
version: 1
id: office
tools: {"*": {risk: medium, output: trusted}}
rules:
  - id: large
    when: {tool: pay, args.amount: {gt: 1000}}
    decision: needs_approval
    approval: {group: finance, quorum: 2, show: [args]}
  - id: small
    when: {tool: pay}
    decision: needs_approval
    approval: {show: [args.amount, args.to, context.ticket]}
  - {id: rest, when: {tool: "*"}, decision: needs_approval}
"""


@pytest.fixture
def showing(bot):
    publish(POLICY, by="root")
    return bot


@pytest.mark.parametrize(
    ("paths", "args", "values", "all_args"),
    [
        ("", {}, {}, False),
        ("args", {}, {}, True),
        ("args args.a", {"a": "1", "b": None}, {"args.a": '"1"', "args.b": "null"}, True),
        ("args.a args.b", {"a": None}, {"args.a": "null"}, True),
        ("args.a", {"a": 1, "b": None}, {"args.a": "1"}, False),
        ("args.a.b", {"a": {"b": 1}}, {"args.a.b": "1"}, True),
        ("args.a.b", {"a": {"b": 1}, "a.b": 2}, {"args.a.b": "1"}, False),
        ("args.a.b", {"a": {"b": 1, "c": {}}}, {"args.a.b": "1"}, False),
        ("args.a.b", {"a": "text"}, {}, False),
        ("args.a.0", {"a": [1, 2]}, {"args.a.0": "1"}, False),
        ("args", {"a": "x" * 3000, "b": 1}, {"args.b": "1"}, False),
        ("args", {"a": "\u202e" * 400}, {}, False),
        ("args", {"k" * 200: 1}, {}, False),
        ("args", {f"a{n}": n for n in range(21)}, {f"args.a{n}": str(n) for n in range(20)}, False),
    ],
)
def test_all_the_arguments_count_as_shown_only_if_each_is_there_whole(paths, args, values, all_args):
    shown = values_of([tuple(path.split(".")) for path in paths.split()], Call("tool", args), args)
    assert (shown.values, shown.all_args) == (values, all_args)


def test_every_kind_carries_the_shown_values_and_no_others(showing, add, deliver, receiver, smtp):
    for kind in "email", "slack", "webhook":
        add(kind, f"/{kind}")
    context = {"context": {"ticket": "T-1", "cwd": "secret"}}
    showing.ask("pay", call_options=context, amount=12.5, to="<!here> https://x.example\n", iban="secret")
    deliver()
    posts = {post.path: post.json for post in receiver.posts}
    [call] = posts["/webhook"]["data"]["calls"]
    assert call["shown"] == {
        "args.amount": 12.5,
        "args.to": "<!here> https://x.example\n",
        "context.ticket": "T-1",
    }
    for text in smtp[0].get_content(), words(posts["/slack"]), posts["/slack"]["text"]:
        assert "args.amount: 12.5" in text and 'context.ticket: "T-1"' in text and "https://x" not in text
    assert "<!here>" not in json.dumps(posts["/slack"])
    assert "secret" not in smtp[0].get_content() + json.dumps(posts)


def test_values_edited_into_another_groups_call_do_not_reach_the_first(showing, add, deliver, receiver, sam):
    add(path="/first", group=""), add(path="/finance", group="finance")
    cast_vote(showing.ask("pay", amount=5).pk, "approve", by=sam, args={"amount": 5000, "note": "x" * 3000})
    deliver()
    calls = {post.path: post.json["data"]["calls"][0] for post in receiver.posts}
    assert {path: (call["shown"], call["too_long"]) for path, call in calls.items()} == {
        "/first": ({}, []),
        "/finance": ({"args.amount": 5000}, ["args.note"]),
    }
