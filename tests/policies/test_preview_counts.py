"""Previews of `limits` and `after`: what the records settle, and what they leave unknown."""

import random
from datetime import timedelta

import pytest
from django.utils.timezone import now

from approvals.actions import cast_vote
from approvals.models import Approval
from custos.policy import load_policy
from ledger import queries
from ledger.models import Archive
from ledger.sealing import seal_waiting
from policies import preview as previews
from policies import store
from policies.actions import publish, set_input_log
from tests.policies.conftest import Caller
from tests.policies.test_preview import OPEN, details, moves, preview

SUMMED = (
    OPEN + "limits: [{id: day, when: {tool: pay}, sum: args.amount, max: 100, per: 24h, by: [args.to]}]\n"
)
QUOTED = (
    OPEN + "rules:\n- {id: quoted, when: {tool: buy, after: {tool: quote, same: {args.item: args.sku}}},"
    " decision: allow}\n- {id: unquoted, when: {tool: buy}, decision: deny}\n"
)


@pytest.fixture
def call(db):
    publish(OPEN, by="test")
    return Caller("office", "mailer")


@pytest.fixture
def logged(call):
    set_input_log("office", 1, by="test")
    return call


def run(call, tool, args=None, status="ok", **fields):
    answer = call(tool, args, **fields)
    if answer["decision"] == "allow":
        call.request("outcome", answer["id"], {"status": status})
    return answer["decision"]


def decided(name="office"):
    seal_waiting()
    return [seq for seq, _ in queries.scan(type="decision", policy=name, newest_first=False)]


def answers(text, seqs):
    comparison = previews.Comparison(store.current("office"), load_policy(text))
    return [new and new.decision for _, _, _, new, _ in previews._compared(comparison, seqs, lambda: None)]


def test_amounts_add_up_for_each_value_and_a_denied_one_does_not_count(logged):
    for to, amount in ("a", 60), ("b", 60), ("A", 60), ("a", 40):
        logged("pay", {"to": to, "amount": amount})
    assert answers(SUMMED, decided()) == ["allow", "allow", "deny", "allow"]
    assert [group.limit for group in preview(SUMMED).groups] == ["day"]


def test_after_a_call_without_its_arguments_the_sum_is_unknown(call):
    call("pay", {"to": "a", "amount": 60})
    set_input_log("office", 1, by="test")
    call("pay", {"to": "a", "amount": 60})
    call("pay", {"to": "a", "amount": 101})
    call("read")
    assert answers(SUMMED, decided()) == [None, None, "deny", "allow"]


def test_calls_are_counted_from_their_records_alone_also_across_agents(call):
    other = Caller("office", "other")
    for caller, user in (call, "kim"), (other, "Kim"), (call, "lee"), (call, "kim"):
        caller("mail", {"to": "x"}, user=user)
    text = OPEN + "limits: [{id: mails, when: {tool: mail}, max: 1, per: 1h, by: [user.id]}]"
    assert answers(text, decided()) == ["allow", "deny", "allow", "deny"]


@pytest.mark.parametrize("per", ["1h", "session"])
def test_calls_before_the_period_count(call, per, monkeypatch):
    for session in "s", "s", "s":
        call("mail", session=session)
    text = OPEN + f"limits: [{{id: mails, max: 2, per: {per}}}]"
    assert answers(text, decided()[1:]) == ["allow", "deny"]
    monkeypatch.setattr(previews, "MOST_EARLIER_CALLS", 0)
    assert answers(text, decided()[1:]) == [None, None]


def test_after_needs_an_earlier_call_that_ended_ok_in_the_same_session(logged):
    run(logged, "quote", {"item": "a"}, session="s")
    run(logged, "quote", {"item": "b"}, "error", session="s")
    late = logged("quote", {"item": "c"}, session="s")
    for sku, session in ("a", "s"), ("a", "t"), ("b", "s"), ("c", "s"):
        logged("buy", {"sku": sku}, session=session)
    logged.request("outcome", late["id"], {"status": "ok"})
    logged("buy", {"sku": "c"}, session="s")
    assert answers(QUOTED, decided())[3:] == ["allow", "deny", "deny", "deny", "allow"]


def test_denying_the_earlier_call_changes_a_tool_whose_own_rules_stay(logged):
    publish(QUOTED, by="test")
    run(logged, "quote", {"item": "a"}, session="s")
    run(logged, "buy", {"sku": "a"}, session="s")
    text = QUOTED + "- {id: none, when: {tool: quote}, decision: deny}\n"
    assert moves(text) == {("quote", "allow", "deny"): 1, ("buy", "allow", "deny"): 1}


def test_an_unrelated_change_is_no_change_without_the_input_log(call):
    publish(SUMMED, by="test")
    for _ in range(3):
        call("pay", {"to": "a", "amount": 60})
    found = preview(SUMMED + "rules: [{id: other, when: {tool: wipe}, decision: deny}]")
    assert (found.flips, found.unknown, found.after) == (0, 0, {"allow": 1, "deny": 2})
    assert preview(SUMMED.replace("100", "200")).unknown == 3


def test_a_hold_counts_as_it_really_ended_and_one_that_nobody_saw_may_count(logged, reviewer):
    held = SUMMED.replace("max: 100", "over: needs_approval, max: 100")
    publish(held, by="test")
    logged("pay", {"to": "a", "amount": 150})
    cast_vote(Approval.objects.get().pk, "deny", by=reviewer)
    logged("pay", {"to": "a", "amount": 70})
    logged("pay", {"to": "a", "amount": 20})
    assert answers(held.replace("100", "95"), decided()) == ["needs_approval", "allow", "allow"]
    assert answers(held.replace("100", "50"), decided()) == ["needs_approval", "needs_approval", None]
    assert ("pay", "needs 1 reviewer, within 15 min") in details(held.replace("100", "50"))


def random_policy(draw, name):
    def after():
        same = draw.choice(["", ", same: {args.n: args.n}"])
        clause = f"after: {{tool: {draw.choice('abc')}{same}}}"
        return draw.choice([clause, f"not: {{{clause}}}", "args.n: {gt: 1}", "user.id: $args.who"])

    rules = [
        f"{{id: r{n}, when: {{tool: {draw.choice('abc')}, {after()}}}, "
        f"decision: {draw.choice(['allow', 'deny'])}}}"
        for n in range(draw.randrange(3))
    ]
    limits = [
        f"{{id: l{n}, when: {{tool: {draw.choice('abc')}}}, max: {draw.randrange(1, 5)}, "
        f"per: {draw.choice(['1h', 'session'])}{draw.choice(['', ', sum: args.n', ', by: [args.n]'])}}}"
        for n in range(draw.randrange(3))
    ]
    return f"id: {name}\ndefault: allow\nrules: [{', '.join(rules)}]\nlimits: [{', '.join(limits)}]\n"


def test_every_known_answer_is_what_the_gate_gives_under_the_draft(db):
    draw, known, total = random.Random(1), 0, 0
    for round_ in range(25):
        name, draft = f"p{round_}", random_policy(draw, f"twin{round_}")
        publish(random_policy(draw, name), by="test")
        publish(draft, by="test")
        real, twin, expected = Caller(name, name), Caller(f"twin{round_}", f"twin{round_}"), []
        set_input_log(name, 1, by="test")
        for _ in range(12):
            args = {"n": draw.randrange(3), "who": draw.choice("xy")}
            made = {"tool": draw.choice("abc"), "args": args, "status": draw.choice(["ok", "ok", "error"])}
            made |= {"session": draw.choice("st"), "user": "x"}
            run(real, **made)
            expected.append(run(twin, **made))
        if round_ % 2:
            set_input_log(name, None, by="test")
        comparison = previews.Comparison(
            store.current(name), load_policy(draft.replace(f"twin{round_}", name))
        )
        for (*_, new, _), wanted in zip(
            previews._compared(comparison, decided(name), lambda: None), expected, strict=True
        ):
            assert new is None or new.decision == wanted, draft
            known, total = known + (new is not None), total + 1
    assert total / 2 < known < total


def test_a_window_that_reaches_into_the_archive_is_unknown(call):
    call("mail")
    seqs, text = decided(), OPEN + "limits: [{id: mails, max: 2, per: 1h}]"
    archive = Archive.objects.create(stop=0, seq=0, line=b"", latest=queries.stamp(now() - timedelta(days=1)))
    assert answers(text, seqs) == ["allow"]
    archive.latest = queries.stamp(now() - timedelta(minutes=5))
    archive.save()
    assert answers(text, seqs) == [None]
