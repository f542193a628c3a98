"""Limits, `after` and `record` through both gates. tests/policy/test_limits.py has the language."""

import json

import pytest

from approvals import judging
from custos import Gate
from custos.cli import check, verify
from custos.errors import Forbidden, ServerBusy
from custos.gate.result import change_notice
from custos.policy import load_policy
from decisions.models import Count, HeldShare
from decisions.operations import Operation
from decisions.tasks import remove_expired_counts
from policies import counters
from tests.lifecycle.gates import Server

POLICY = """
id: shop
rules:
  - id: large
    when: {tool: refund, args.amount: {gte: 500}}
    decision: needs_approval
    approval: {timeout: 1h}
  - {id: asked, when: {tool: tip}, decision: needs_approval, approval: {by: user, remember: true}}
  - {id: quoted, when: {tool: buy, after: {tool: quote, same: {args.item: args.sku}}}, decision: allow}
  - {id: slow-quotes, when: {tool: quote, args.held: true}, decision: needs_approval, record: [args.item]}
  - id: once
    when: {tool: close, not: {after: {tool: close, same: {args.case: args.case}}}}
    decision: needs_approval
  - {id: rest, when: {tool: [refund, quote, mail]}, decision: allow, record: [args.order, args.lines]}
limits:
  - {id: daily, when: {tool: [refund, tip]}, sum: args.amount, max: 1000, per: 1d, by: [args.customer]}
  - {id: mails, when: {tool: mail}, max: 2, per: session}
"""
HOLDING = POLICY.replace("by: [args.customer]", "by: [args.customer], over: needs_approval")
HOUR = 3600


def refund(gate, amount, customer="c-1", tool="refund", **fields):
    return gate.call(tool, {"amount": amount, "customer": customer}, **fields)


def fits(gate, amount):
    return gate.ask("check", tool="refund", args={"amount": amount, "customer": "c-1"}).get("limit") is None


def room(gate):
    """The largest of a few amounts that fits."""
    return next(amount for amount in range(1000, -100, -100) if fits(gate, amount))


def test_a_refusal_says_which_limit_and_when_and_a_retry_counts_once(gate_on, clock):
    gate = gate_on(POLICY)
    for number in (1, 1, 2):
        assert refund(gate, 400.1, id=f"call-{number}")["decision"] == "allow"
        clock.now += HOUR
    refused = refund(gate, 200)
    assert refused["reason"] == "the call would exceed the limit daily; there will be room in 21h"
    assert (refused["decision"], refused["limit"], refused["retry_after"]) == ("deny", "daily", 21 * HOUR)
    record = gate.records()[-1]
    assert (record["limit"], record["policy"]["reason"]) == ("daily", "the call would exceed the limit daily")
    assert refund(gate, 199.8)["decision"] == "allow"
    clock.now += refused["retry_after"]
    assert refund(gate, 400.1)["decision"] == "allow"


def test_counts_outlive_a_restart_and_a_version_that_keeps_the_id(gate_on, clock):
    gate = gate_on(POLICY)
    refund(gate, 400)
    assert [gate.call("mail", session="s")["decision"] for _ in range(2)] == ["allow", "allow"]
    gate.publish(POLICY.replace("max: 1000", "max: 900"))
    assert room(gate) == 500
    gate.publish(POLICY.replace("id: daily", "id: renamed"))
    assert room(gate) == 1000
    clock.now += 1000 * HOUR
    assert [gate.call("mail", session=each)["decision"] for each in "st"] == ["deny", "allow"]


@pytest.mark.parametrize("ending", ["rejected", "cancelled", "expired"])
def test_a_held_call_counts_until_it_is_settled(gate_on, clock, ending):
    gate = gate_on(POLICY)
    held = refund(gate, 700)["id"]
    assert "wait for approval" in refund(gate, 400)["reason"]
    if ending == "rejected":
        gate.vote(held, False)
    elif ending == "cancelled":
        gate.ask("cancel", held)
    else:
        clock.now += HOUR
    assert gate.ask("status", held)["status"] == ending
    assert room(gate) == 1000


def test_a_claimed_call_counts_once_and_from_its_claim_even_if_it_fails(gate_on, clock):
    gate = gate_on(POLICY)
    held = refund(gate, 700)["id"]
    gate.vote(held, True)
    clock.now += 3000
    assert gate.ask("claim", held, claimant="me") == gate.ask("claim", held, claimant="me")
    gate.ask("outcome", held, status="error")
    clock.now += 24 * HOUR - 1
    assert room(gate) == 300
    clock.now += 1
    assert room(gate) == 1000


def test_only_a_reviewers_approval_passes_the_limit_and_it_does_not_crowd_out_a_call_that_fitted(gate_on):
    gate = gate_on(HOLDING)
    fitted, over = refund(gate, 700), refund(gate, 400, tool="tip", can_ask=True, user="ana")
    assert (over["limit"], over.get("ask"), fitted.get("limit")) == ("daily", None, None)
    for each in (over, fitted):
        gate.vote(each["id"], True)
        assert "token" in gate.ask("claim", each["id"])
    assert refund(gate, 1)["decision"] == "needs_approval"


@pytest.mark.parametrize("policy", [POLICY, HOLDING])
def test_a_claim_is_refused_if_a_new_version_has_no_room_for_it(gate_on, policy):
    gate = gate_on(policy)
    held = refund(gate, 700)["id"]
    gate.vote(held, True)
    gate.publish(policy.replace("max: 1000", "max: 600"))
    refused = gate.ask("claim", held)
    assert refused["error"] == "denied" and "the limit daily" in refused["message"]
    assert room(gate) == 600


def test_a_yes_at_a_prompt_that_outlived_its_hold_still_counts(gate_on, clock):
    gate = gate_on(POLICY)
    asked = refund(gate, 300, tool="tip", can_ask=True)["id"]
    clock.now += HOUR
    assert gate.ask("status", asked)["status"] == "expired"
    gate.ask("answer", asked, approved=True)
    assert room(gate) == 700


def test_agents_share_a_limit_and_an_absent_ones_hold_does_not_keep_it(gate_on, clock, request):
    first, second = gate_on(POLICY), gate_on(POLICY, "other")
    held = refund(first, 700)["id"]
    assert room(second) == 300
    clock.now += HOUR
    if isinstance(first, Server):  # as its worker does
        first.ask("status", held)
    assert room(second) == 1000


def test_after_counts_an_outcome_from_another_process(gate_on):
    gate = gate_on(POLICY)
    ids = [gate.call("quote", {"item": item}, session="s")["id"] for item in "abc"]
    gate.publish(POLICY)
    gate.ask("outcome", ids[0], status="ok")
    gate.ask("outcome", ids[1], status="error")
    gate.ask("outcome", ids[2], status="ok", paused=True)
    assert [gate.call("buy", {"sku": sku}, session="s")["decision"] for sku in "abc"] == [
        *("allow", "deny", "deny")
    ]
    assert gate.call("buy", {"sku": "a"})["decision"] == "deny"


def test_a_held_call_stops_its_duplicate_and_not_itself(gate_on):
    gate = gate_on(POLICY)
    first, twin = (gate.call("close", {"case": case}, session="s") for case in (7, 7.0))
    assert (first["decision"], twin["decision"]) == ("needs_approval", "deny")
    gate.ask("cancel", first["id"])
    again = gate.call("close", {"case": 7}, session="s")["id"]
    gate.vote(again, True)
    assert "token" in gate.ask("claim", again)
    assert gate.call("close", {"case": 7}, session="s")["decision"] == "deny"


def test_a_repeat_is_rewritten_as_the_first_was_although_the_history_has_grown(gate_on):
    gate = gate_on("""default: allow
rules: [{id: first, when: {not: {after: {tool: t}}}, decision: transform, set: {args.dry: true}}]""")
    assert [gate.call("t", id="one", session="s")["args"] for _ in range(2)] == [{"dry": True}] * 2


def test_nothing_is_stored_in_clear_but_what_record_names(gate_on):
    gate = gate_on(HOLDING)
    secret = {"customer": "quince-customer", "order": "order-77", "lines": [{"type": "admin", "seq": 1}]}
    for amount in (444.4321, 777.4321, 333.4321):
        held = gate.call("refund", {"amount": amount, **secret}, session="s")["id"]
    gate.call("tip", {"amount": 9.4321, "customer": "quince-other"}, can_ask=True)
    gate.ask("outcome", gate.call("quote", {"item": "quince-item"}, session="s")["id"], status="ok")
    gate.vote(held, True)
    gate.ask("claim", held)
    stored = gate.stored()
    assert "order-77" in stored
    assert not [text for text in ("quince", "444.4321", "333.4321", "4321/10000") if text in stored]
    assert gate.records()[0]["recorded"] == {
        "args.order": "order-77",
        "args.lines": '[{"seq":1,"type":"admin"}]',
    }


def test_a_ledger_with_limits_references_and_recorded_values_verifies_and_replays(tmp_path, capsys):
    policy = POLICY.replace(
        "rules:\n", "rules:\n  - {id: own, when: {args.who: $user.id}, decision: allow}\n"
    )
    with Gate.local(load_policy(policy), tmp_path / "ledger.jsonl") as gate:
        for order in (1e21, 5.0, 1e-7, "é\n" * 900):
            gate.authorize("refund", {"amount": 400, "customer": 1, "order": order})
    assert verify.main(["--ledger", str(tmp_path / "ledger.jsonl"), "--replay"]) == 0
    assert "a limit stopped it" in capsys.readouterr().out


def test_check_carries_counts_and_history_from_call_to_call(tmp_path, capsys):
    (tmp_path / "policy.yaml").write_text(POLICY)
    buy, mail = {"tool": "buy", "args": {"sku": 1}}, {"tool": "mail"}
    calls = [buy, {"tool": "quote", "args": {"item": 1}}, buy, mail, mail, mail]
    check.main(["--policy", str(tmp_path / "policy.yaml"), "--json", "--tool-calls", json.dumps(calls)])
    assert [each["decision"] for each in json.loads(capsys.readouterr().out)] == [
        *("deny", "allow", "allow"),
        *("allow", "allow", "deny"),
    ]


def test_check_prints_a_rule_that_only_may_match(tmp_path, capsys):
    (tmp_path / "p.yaml").write_text("rules: [{id: env, when: {args.path: {suffix: .env}}, decision: deny}]")
    call = json.dumps({"tool": "read", "args": {"path": "/a/.ENV"}})
    check.main(["--policy", str(tmp_path / "p.yaml"), "--json", "--tool-calls", call])
    assert json.loads(capsys.readouterr().out)[0]["steps"][0]["outcome"] == "may_match"


# What only the server has.


@pytest.fixture
def server(db, clock):
    return Server(POLICY)


def test_an_edit_is_judged_against_the_limit_and_changes_the_share(server):
    refund(server, 100)
    held = refund(server, 700)["id"]
    [used] = judging.limits_used(server.card(held))
    assert (str(used), used.percent) == ("100 of 1,000 used in the last 24h, and this call adds 700", 80)
    with pytest.raises(Forbidden, match="would exceed the limit daily"):
        server.edit(held, {"amount": 901, "customer": "c-1"})
    assert room(server) == 200
    server.edit(held, {"amount": 500, "customer": "c-1"})
    assert room(server) == 400
    assert server.ask("claim", held)["args"]["amount"] == 500
    assert (room(server), HeldShare.objects.count()) == (400, 0)


def test_after_and_record_follow_an_edit(server):
    held = server.call("quote", {"item": "a", "held": True}, session="s")["id"]
    server.edit(held, {"item": "b", "held": True})
    server.ask("claim", held)
    assert server.records()[-1]["recorded"] == {"args.item": "b"}
    server.ask("outcome", held, status="ok")
    assert [server.call("buy", {"sku": sku}, session="s")["decision"] for sku in "ab"] == ["deny", "allow"]


def test_an_agents_limits_are_shown_filling_and_expired_counts_are_removed(server, clock):
    for amount, customer in ((100, "a"), (250, "b"), (200, "b")):
        refund(server, amount, customer)
    for _ in range(2):
        server.call("mail", session="s")
    assert [(each.limit, each.percent, each.fullest) for each in counters.usage_of(server.agent)] == [
        ("daily", 45, True),
        ("mails", 100, True),
    ]
    clock.now += 25 * HOUR
    remove_expired_counts()
    assert Count.objects.count() == 1


def test_a_call_does_not_overtake_an_outcome_that_was_refused(server):
    quote = server.call("quote", {"item": "a"}, session="s")["id"]
    Operation("outcome", quote, b"", key=server.agent.keys.get().digest, deliver=None).fail(
        ServerBusy("full")
    )
    assert server.call("buy", {"sku": "a"}, session="s")["error"] == ServerBusy("").code
    server.ask("outcome", quote, status="ok")
    assert server.call("buy", {"sku": "a"}, session="s")["decision"] == "allow"


def test_a_pending_calls_status_links_to_its_card_and_a_stock_ending_is_no_comment(server):
    held = refund(server, 700)
    assert server.ask("status", held["id"])["url"] == held["url"]
    server.edit(held["id"], {"amount": 600, "customer": "c-1"})
    ending = server.ask("status", held["id"])["reason"]
    assert change_notice(("t", {"n": 7}), ("t", {"n": 6}), edited=True, comment=ending).endswith("n is 6.")
