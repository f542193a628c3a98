import pytest

from custos.policy import load_policy
from tests.policy.helpers import judge

POLICY = load_policy("""
tools:
  trash: {risk: low}
rules:
  - {id: soft, when: {tool: delete}, decision: redirect, to: trash}
  - {id: ping, when: {tool: ping}, decision: redirect, to: pong}
  - {id: pong, when: {tool: pong}, decision: redirect, to: ping}
  - {id: cap, when: {tool: find}, decision: transform,
     set: {args.page.size: 10, args.tags: [a]}, unset: [args.raw]}
  - {id: quiet, when: {tool: log}, decision: transform, unset: [args.debug.level]}
  - {id: scratch, when: {tool: trash, args.path: {under: /tmp}}, decision: allow}
  - {id: rest, when: {tool: [find, log]}, decision: allow}
""")


def test_a_redirected_call_is_decided_afresh_as_its_new_tool():
    verdict = judge(POLICY, "delete", {"path": "/tmp/a"})
    assert (verdict.decision, verdict.rule, verdict.tool, verdict.risk) == (
        "allow",
        "scratch",
        "trash",
        "low",
    )
    assert verdict.rewritten
    assert judge(POLICY, "delete", {"path": "/home/a"}).decision == "deny"


def test_a_loop_denies():
    verdict = judge(POLICY, "ping")
    assert (verdict.decision, verdict.reason) == ("deny", "rule ping redirects in a loop")


def test_a_transform_applies_once_and_leaves_the_callers_arguments_alone():
    args = {"q": "a", "raw": True, "page": {"size": 500, "from": 3}}
    verdict = judge(POLICY, "find", args)
    assert (verdict.rule, verdict.args) == (
        "rest",
        {"q": "a", "page": {"size": 10, "from": 3}, "tags": ["a"]},
    )
    assert args == {"q": "a", "raw": True, "page": {"size": 500, "from": 3}}


def test_a_tool_that_changes_its_arguments_does_not_change_the_policy():
    judge(POLICY, "find").args["tags"].append("b")
    assert judge(POLICY, "find").args["tags"] == ["a"]


@pytest.mark.parametrize("args", [{"a": 1}, {"debug": {"a": 1}}, {"debug": None}])
def test_removing_what_is_not_there_rewrites_nothing(args):
    verdict = judge(POLICY, "log", args)
    assert (verdict.decision, verdict.rewritten, verdict.args) == ("allow", False, args)


def test_a_transform_that_can_not_be_applied_denies():
    verdict = judge(POLICY, "find", {"page": "all"})
    assert (verdict.decision, verdict.reason) == (
        "deny",
        "rule cap could not rewrite args.page: expected a mapping",
    )
