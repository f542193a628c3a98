import pytest

from custos.call import Actor
from tests.policy.helpers import UNJUDGEABLE as U
from tests.policy.helpers import judge, one_rule, truth


@pytest.mark.parametrize(
    "condition, value, expected",
    [
        ("a", "a", True), ("a", "A", False), ("a.c", "abc", False), ("a[1]", "a[1]", True),
        ("a*", "a/b\nc", True), ("a?c", "a\nc", True), ("a?c", "aéc", True), ("a?c", "abc\n", False),
        ("ab*ba", "aba", False), ("*a*b*", "xbxa", False), ("*a*b*", "xaxb", True),
        (["a", "b*"], "bc", True), (["a", 1], 2, False), ([], "a", False),
        (1, 1.0, True), (1, True, U), (True, 1, U), (True, "true", U), ("1", 1, U),
        ({"eq": "a*"}, "ab", False), ({"eq": "a*"}, "a*", True), ({"ne": 1}, 2, True), ({"ne": 1}, "1", U),
        ({"eq": [1, "a"]}, [1.0, "a"], True), ({"eq": [1]}, [True], U), ({"eq": {"a": 1}}, {"a": 2}, False),
        ({"gt": 1000}, 5000, True), ({"gt": 1000}, "5000", U),
        ({"gt": 0}, True, U), ({"gt": 0}, float("nan"), U),
        ({"gt": 2**63}, 2**63 + 1, True), ({"gte": 1, "lt": 2}, 1, True), ({"gte": 1, "lt": 2}, 2, False),
        ({"lte": 1}, 1, True), ({"in": ["a", 1]}, 1, True),
        ({"in": [0, 1]}, False, U), ({"in": ["a"]}, ["a"], U),
        ({"not_in": ["a"]}, "b", True), ({"not_in": ["a"]}, 1, U), ({"not_in": []}, "a", True),
        ({"prefix": "a"}, ["a"], U), ({"suffix": "b"}, "ab", True), ({"contains": "b"}, "abc", True),
        ({"contains": "b"}, ["b"], U), ({"regex": "b+c"}, "abbcd", True), ({"regex": "^a$"}, "a\n", False),
        ({"exists": True}, False, True), ({"exists": False}, 0, False),
        ({"type": "number"}, True, False), ({"type": "integer"}, 2.0, True), ({"type": "array"}, [], True),
        ({"every": {"gt": 1}}, [2, 3], True),
        ({"every": {"gt": 1}}, [2, "3"], U), ({"every": {"gt": 1}}, [0, "3"], False),
        ({"every": "a"}, [], U), ({"every": "a"}, "a", U), ({"every": "a"}, ["a", None], False),
        ({"some": "a"}, [], False), ({"some": "a"}, [1, "a"], True), ({"some": "a"}, [1, "b"], U),
        ({"some": {"every": 1}}, [[2], [1, 1]], True),
    ],
)  # fmt: skip
def test_an_operator_is_true_false_or_unjudgeable(condition, value, expected):
    assert truth({"args.x": condition}, {"x": value}) == expected


@pytest.mark.parametrize("args", [{}, {"x": None}])
@pytest.mark.parametrize(
    "condition, plainly, inside_not",
    [
        ({"exists": False}, True, False), ({"exists": True}, False, True), ({"ne": 1}, U, U),
        ({"not_in": [1]}, U, U), (1, False, U), ({"gt": 1}, False, U), ({"every": 1}, False, U),
        ({"type": "string"}, False, U),
    ],
)  # fmt: skip
def test_null_counts_as_missing(args, condition, plainly, inside_not):
    assert truth({"args.x": condition}, args) == plainly
    assert truth({"not": {"args.x": condition}}, args) == inside_not


def test_truths_combine_as_in_sql():
    yes, no, doubt, args = {"args.x": 1}, {"args.x": 2}, {"args.x": "1"}, {"x": 1}
    assert truth({"all_of": [doubt, no]}, args) is False
    assert truth({"all_of": [doubt, yes]}, args) == U
    assert truth({"any_of": [doubt, yes]}, args) is True
    assert truth({"any_of": [no, doubt]}, args) == U
    assert truth({"not_": doubt}, args) == U


def test_an_unjudgeable_allow_rule_is_skipped():
    verdict = judge(one_rule({"args.n": {"lt": 5}}, "allow", "needs_approval"), args={"n": "1"})
    assert (verdict.decision, verdict.rule) == ("needs_approval", "")


def test_an_unjudgeable_rule_names_the_path_and_the_type_but_not_the_value():
    verdict = judge(one_rule({"args.n": {"gt": 5}}, "needs_approval", "allow"), args={"n": "hunter2"})
    assert verdict.reason == "rule r could not judge args.n: expected a number"


def test_paths_reach_every_part_of_a_call():
    when = {
        "actor": "a1", "actor.kind": "bot", "actor.meta.team": "ops", "server": "fs", "server.id": "fs",
        "session": "s", "trace_id": "t1", "confidence": {"gt": 0.5}, "context.user.role": "admin",
        "args.items.1.n": 2, "risk": {"lte": "medium"},
    }  # fmt: skip
    call = {
        "server": "fs",
        "session": "s",
        "trace_id": "t1",
        "confidence": 0.9,
        "context": {"user": {"role": "admin"}},
    }
    args, actor = {"items": [{}, {"n": 2}]}, Actor("a1", "bot", {"team": "ops"})
    assert truth(when, args, actor=actor, risk="low", **call) is True
    assert truth(when, args, actor=actor, **call) is False


@pytest.mark.parametrize("options", ['{"force": true}', [{"force": True}]])
def test_a_path_through_something_without_fields_is_unjudgeable(options):
    assert truth({"args.options.force": True}, {"options": options}) == U


@pytest.mark.timeout(20)
@pytest.mark.parametrize("condition", [{"regex": "(a+)+b"}, "*a*a*a*a*a*a*a*a*b*", "*a?*a?*a?*a?*b"])
def test_patterns_that_backtrack_elsewhere_finish(condition):
    assert truth({"args.x": condition}, {"x": "a" * 1_000_000}) is False


def test_a_failure_while_judging_denies():
    verdict = judge(one_rule({"args.x": {"regex": "a"}}, "deny", "allow"), args={"x": "secret\ud800"})
    assert (verdict.decision, verdict.reason) == ("deny", "the call could not be judged (UnicodeEncodeError)")
