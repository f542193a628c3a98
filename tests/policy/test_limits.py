"""Limits and `after`, judged in memory. tests/lifecycle/test_limits.py takes them through both gates."""

import pytest

from custos.call import Actor, Call
from custos.lifecycle.sequences import Sequence
from custos.policy import PolicyError, decide_without_args, describe_limit, lint, load_policy, run_tests

DAY = 86400


def limited(limit, rest="default: allow"):
    return Sequence(load_policy(f"{rest}\nlimits: [{{id: cap, {limit}}}]"), session="s")


def said(sequence, tool="refund", session=None, actor="agent", outcome="ok", approved=None, **args):
    call = Call(tool, args, session=session)
    return sequence.make(call, actor=Actor(actor), outcome=outcome, approved=approved).verdict.decision


def test_amounts_add_up_exactly_over_a_sliding_window():
    calls = limited("sum: args.amount, max: 0.6, per: 1d")
    for amount in (0.1, 0.2, 0.3):
        assert said(calls, amount=amount, outcome="error") == "allow"
        calls.now += 3600
    refused = calls.make(Call("refund", {"amount": 0.3}))
    assert (refused.verdict.decision, refused.verdict.limit) == ("deny", "cap")
    assert (refused.room, refused.retry_after) == ("there will be room in 22h", 22 * 3600)
    calls.now += refused.retry_after - 1
    assert said(calls, amount=0.3) == "deny"
    calls.now += 1
    assert said(calls, amount=0.3) == "allow"
    assert "waiting will not help" in calls.make(Call("refund", {"amount": 1})).room


@pytest.mark.parametrize("amount", [-1, None, "5", True, [1], float("nan"), float("inf")])
def test_an_amount_that_is_no_number_or_negative_denies(amount):
    calls = limited("sum: args.amount, max: 10, per: 1h, over: needs_approval")
    verdict = calls.make(Call("refund", {"amount": amount})).verdict
    assert (verdict.decision, verdict.limit) == ("deny", "cap")
    assert "args.amount: expected a number" in verdict.reason


def test_each_value_of_by_has_one_count_however_it_is_spelt_and_whichever_agent_asks():
    calls = limited("max: 1, per: 1h, by: [args.customer]")
    assert [said(calls, customer=each) for each in (7, "7", 7.0, "Ab", "aB ", 8)] == [
        *("allow", "deny", "deny"),
        *("allow", "deny", "allow"),
    ]
    assert [said(calls, customer=each) for each in ("7.0", "+07", "70", 70, "0", "-0.0")] == [
        *("deny", "deny", "allow"),
        *("deny", "allow", "deny"),
    ]
    assert said(calls, customer=8, actor="other") == "deny"
    assert {said(calls, customer=each) for each in (None, "", [9], {"id": 9})} == {"deny"}


@pytest.mark.parametrize(("by", "other"), [("", "allow"), (", by: []", "deny")])
def test_a_limit_is_each_agents_own_unless_by_is_empty(by, other):
    calls = limited(f"max: 1, per: 1h{by}")
    assert [said(calls), said(calls), said(calls, actor="other")] == ["allow", "deny", other]


def test_a_sessions_limit_never_empties_and_needs_a_session():
    calls = limited("max: 1, per: session")
    assert said(calls) == "allow"
    calls.now += 400 * DAY
    assert [said(calls), said(calls, session="next")] == ["deny", "allow"]
    assert said(Sequence(calls.policy)) == "deny"


def test_a_call_counts_as_rewritten_and_a_denied_one_does_not():
    rules = """rules:
  - {id: three, when: {args.amount: 3}, decision: deny}
  - {id: old, when: {tool: old}, decision: redirect, to: refund, set: {args.amount: 4}}
  - {id: rest, decision: allow}"""
    calls = limited("when: {tool: refund}, sum: args.amount, max: 5, per: 1h", rules)
    assert [said(calls, amount=3), said(calls, "old", amount=900), said(calls, amount=2)] == [
        *("deny", "allow", "deny")
    ]
    assert said(calls, amount=1) == "allow"


def test_a_limits_hold_goes_to_a_reviewer_once_whatever_the_policy_says_of_approvals():
    rest = "default: allow\napproval: {by: user, lasts: until_new_content, remember: true, timeout: 2d}"
    terms = limited("max: 0, per: 1h, over: needs_approval", rest).make(Call("t")).verdict.approval
    assert (terms.by, terms.lasts, terms.remember, terms.timeout) == ("reviewer", "once", None, 2 * DAY)


def test_in_shadow_mode_a_call_over_the_limit_runs_and_counts():
    calls = limited("max: 1, per: 1h", "default: allow\nmode: shadow")
    advice = []
    for wait in (0, 1800, 1801):
        calls.now += wait
        verdict = calls.make(Call("t")).verdict
        advice.append((verdict.decision, verdict.advised))
    assert advice == [("allow", "allow"), ("allow", "deny"), ("allow", "deny")]


AFTER = load_policy("""
rules:
  - {id: quotes, when: {tool: quote}, decision: allow}
  - id: quoted-first
    when: {tool: buy, after: {tool: quote, same: {args.item: args.sku}, within: 1h}}
    decision: allow
  - id: once
    when: {tool: refund, not: {after: {tool: refund, same: {args.order: args.order}}}}
    decision: allow
""")


def test_after_needs_such_a_call_that_ended_ok_in_this_session_and_in_time():
    calls = Sequence(AFTER, session="s")
    for item, outcome in (("a", "ok"), ("b", "error"), ("c", "running")):
        said(calls, "quote", item=item, outcome=outcome)
    assert [said(calls, "buy", sku=sku) for sku in ("a", "A", "b", "c", None)] == ["allow", *["deny"] * 4]
    assert said(calls, "buy", sku="a", session="other") == said(calls, "buy", sku="a", actor="b") == "deny"
    calls.now += 3600
    assert said(calls, "buy", sku="a") == "deny"


def test_under_not_a_call_counts_from_its_decision():
    calls = Sequence(AFTER, session="s")
    assert [said(calls, order=each, outcome="running") for each in (7, "7", 8)] == ["allow", "deny", "allow"]
    assert said(Sequence(AFTER), order=9) == "deny"


def test_explanations_name_the_history_and_the_limits():
    steps = Sequence(AFTER, session="s").explain(Call("buy", {"sku": "a"})).steps
    assert steps[1].detail == (
        "it needs that a call came in the last 1h "
        '(tool is "quote" and its args.item is this call\'s args.sku)'
    )
    calls = limited("sum: args.amount, max: 2000, per: 24h, by: args.customer")
    found = [calls.explain(Call("t", {"amount": 1250.5, "customer": 1})).steps[-1] for _ in range(2)]
    assert [(step.outcome, step.detail) for step in found] == [
        ("counted", "0 of 2,000 used in the last 24h, and this call adds 1,250.5"),
        ("limited", "1,250.5 of 2,000 used in the last 24h, and this call adds 1,250.5"),
    ]
    assert describe_limit(calls.policy.limits[0]) == (
        "at most 2,000 of args.amount in 24h, for each args.customer"
    )


def test_a_record_without_arguments_says_nothing_where_counts_matter():
    policy = limited("when: {tool: refund}, max: 1, per: 1h").policy
    known = {"actor": Actor("a"), "session": "s"}
    assert decide_without_args(policy, tool="refund", **known) is None
    assert decide_without_args(policy, tool="read", **known).decision == "allow"
    assert decide_without_args(AFTER, tool="buy", **known) is None


def test_a_test_can_be_a_sequence_and_names_the_call_that_fails():
    policy = load_policy("""default: allow
limits: [{id: cap, max: 2, per: 1h, over: needs_approval}]
tests:
  - calls:
      - {call: {tool: t}, times: 2, expect: allow}
      - {call: {tool: t}, expect: needs_approval, limit: cap, approved: true}
      - {call: {tool: t}, wait: 1h, expect: allow}
  - calls:
      - {call: {tool: t}}
      - {call: {tool: t}, times: 2, expect: allow}
      - {call: {tool: t}, expect: deny}
""")
    passed, failed = run_tests(policy)
    assert passed.passed
    assert (failed.line, failed.message.split(": the call")[0]) == (
        10,
        "call 2, time 2: expected allow, got needs_approval from the limit cap",
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("limits: [{id: a, max: 1}]", "`per` is missing"),
        ("limits: [{id: a, max: -1, per: 1h}]", "not negative"),
        ("limits: [{id: a, max: 1.5, per: 1h}]", "whole numbers"),
        ("limits: [{id: a, max: 1, per: day}]", "expected `session`, or a duration"),
        ("limits: [{id: a, max: 1, per: 1h, over: allow}]", "unknown value `allow`"),
        ("limits: [{id: a, max: 1, per: 1h}, {id: a, max: 2, per: 1d}]", "duplicate limit id"),
        ("limits: [{id: max_calls_per_min, max: 1, per: 1h}]", "is taken"),
        ("rules: [{id: a, decision: allow, when: {after: {within: 1h}}}]", "which earlier call"),
        ("rules: [{id: a, decision: allow, when: {after: {tool: a, after: {tool: b}}}}]", "another `after`"),
        ("rules: [{id: a, decision: redirect, to: b, record: [args.a]}]", "has no effect"),
        ("tests: [{calls: [{call: {tool: a}}]}]", "no `expect`"),
    ],
)
def test_a_mistake_is_refused(text, words):
    with pytest.raises(PolicyError, match=words):
        load_policy(f"default: deny\n{text}")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("limits: [{id: l, when: {tool: b}, max: 1, per: 1h}]", "counts nothing"),
        ("limits: [{id: l, sum: args.n, max: 1, per: 1h}]", "denies every call that has no args.n"),
        ("rules: [{id: a, when: {tool: a, after: {tool: b}}, decision: allow}]", "never runs"),
        ("default: allow\nrules: [{id: a, when: {not: {after: {tool: b}}}, decision: deny}]", "only waits"),
        (
            "default: allow\nrules:\n"
            "- {id: a, when: {tool: a, after: {tool: a, same: {args.x: args.x}}}, decision: deny}",
            "duplicate",
        ),
        ("rules: [{id: a, decision: transform, set: {args.a: $user.id}}]", "takes no references"),
    ],
)
def test_lint_warns(text, words):
    [problem] = lint(load_policy(text))
    assert words in problem.message
    assert not lint(AFTER)
