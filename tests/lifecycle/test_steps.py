"""Rules of the lifecycle that both gates must keep."""

import pytest

from custos import Gate
from custos.gate.local import clear_session
from custos.policy import load_policy
from tests.lifecycle.gates import Local, Server
from tests.lifecycle.test_same_histories import POLICY

MAIL = {"to": "kim"}


def test_a_call_that_was_just_rejected_is_not_held_again(gate_on):
    gate = gate_on(POLICY)
    gate.vote(gate.call("pay", {"n": 1}, session="chat")["id"], False)
    assert gate.call("pay", {"n": 1}, session="chat")["decision"] == "deny"
    assert gate.records()[-1]["overruled"] == "refused_before"
    assert gate.call("pay", {"n": 1}, session="other")["decision"] == "needs_approval"


def test_a_callback_can_not_settle_a_hold_that_names_a_group(tmp_path):
    policy = load_policy(POLICY.replace("timeout: 40s", "group: finance"))
    with Gate.local(policy, tmp_path / "ledger.jsonl", on_approve=lambda call: True) as gate:
        assert "a reviewer of the group finance" in gate.authorize("pay", {"n": 1}).refusal


def test_calls_without_a_session_share_taint_for_each_user_until_an_idle_hour(gate_on, clock):
    gate = gate_on(POLICY)
    assert gate.call("send", MAIL)["decision"] == "allow"
    gate.call("browse")
    for _ in range(3):
        clock.now += 3000
        held = gate.call("send", MAIL)
        assert held["decision"] == "needs_approval" and "`session`" in held["reason"]
    assert gate.call("send", MAIL, user="ana")["decision"] == "allow"
    assert gate.call("send", MAIL, session="chat")["decision"] == "allow"
    clock.now += 3660
    assert gate.call("send", MAIL)["decision"] == "allow"


def test_a_clock_set_back_does_not_stretch_a_rate_limit(gate_on, clock):
    gate = gate_on(POLICY)
    assert [gate.call("ping")["decision"] for _ in range(3)] == ["allow", "allow", "deny"]
    clock.now -= 3600
    assert gate.call("ping")["decision"] == "deny"
    clock.now += 61
    assert gate.call("ping")["decision"] == "allow"


def test_a_held_call_gives_its_share_of_a_limit_back_when_it_does_not_run(gate_on):
    gate = gate_on(POLICY)
    held = [gate.call("pay", {"n": 1})["id"] for _ in range(3)]
    assert gate.call("pay", {"n": 1})["decision"] == "deny"
    gate.vote(held[0], False)
    gate.ask("cancel", held[1])
    gate.vote(held[2], True)
    assert "token" in gate.ask("claim", held[2])
    assert [gate.call("pay", {"n": 1})["decision"] for _ in range(3)] == ["needs_approval"] * 2 + ["deny"]


def build(gate, **fields):
    return gate.call("build", session="chat", can_ask=True, **fields)


def test_a_client_asks_its_user_and_the_ledger_says_who_reported_the_answer(gate_on):
    gate = gate_on(POLICY)
    asked = build(gate, user="kim")
    assert asked["ask"] and "url" not in asked
    assert gate.ask("claim", asked["id"])["error"] == "pending"
    assert [gate.ask("answer", asked["id"], approved=True)["status"] for _ in range(2)] == ["claimed"] * 2
    assert gate.ask("outcome", asked["id"], status="ok") == {}
    decision, vote, claim, _ = gate.records()
    assert (decision["user"], decision["approval"]["by"]) == ("kim", "user")
    assert (vote["reviewer"], vote["reported_by"], claim["status"]) == ("kim", "client", "claimed")


def test_a_client_can_not_answer_for_a_reviewer(gate_on):
    gate = gate_on(POLICY)
    held = gate.call("pay", {"n": 1}, can_ask=True)
    assert "ask" not in held and gate.ask("answer", held["id"], approved=True)["error"] == "not_asked"


def test_an_unanswered_ask_expires_and_a_late_yes_is_still_recorded(gate_on, clock):
    gate = gate_on(POLICY)
    asked = build(gate)
    clock.now += 1000
    assert gate.ask("status", asked["id"])["status"] == "expired"
    assert gate.ask("answer", asked["id"], approved=True)["status"] == "claimed"
    assert [each.get("action") for each in gate.records()] == [None, "expire", "vote", "claim"]


@pytest.mark.parametrize(
    "news",
    [lambda gate: gate.call("browse", session="chat"), lambda gate: gate.ask("taint", "chat", level="low")],
)
def test_one_yes_lasts_until_the_session_reads_something_new(gate_on, news):
    gate = gate_on(POLICY)
    gate.call("browse", session="chat")
    gate.ask("answer", build(gate)["id"], approved=True)
    assert gate.ask("taint", "chat", level="clean") == {"level": "low"}
    assert build(gate)["decision"] == "allow" and gate.records()[-1]["overruled"] == "approved_before"
    assert gate.call("build", session="other", can_ask=True)["ask"]
    news(gate)
    asked = build(gate)
    news(gate)  # The user has not seen this when they say yes.
    gate.ask("answer", asked["id"], approved=True)
    assert build(gate)["ask"]


def test_without_a_prompt_the_call_goes_to_its_users_card_or_is_denied(db):
    gate = Server(POLICY)
    assert gate.call("build", user="nobody")["decision"] == "deny"
    assert gate.records()[-1]["overruled"] == "no_user"
    for fields in ({}, {"user": gate.reviewer.username}):
        held = gate.call("build", **fields)
        assert "/approvals/" in held["url"]
        gate.vote(held["id"], True)
        assert gate.ask("claim", held["id"])["tool"] == "build"


def test_another_process_answers_an_ask_and_clears_a_session(tmp_path):
    first, second = Local(POLICY, tmp_path), Local(POLICY, tmp_path)
    asked = build(first)
    assert second.ask("answer", asked["id"], approved=True)["status"] == "claimed"
    first.ask("taint", "chat", level="critical")
    assert clear_session("chat", tmp_path / "ledger.jsonl", actor="bot", by="kim") == "critical"
    assert second.call("send", MAIL, session="chat")["decision"] == "allow"
    assert [each["by"] for each in first.records() if each.get("action") == "session.reset"] == ["kim"]


def test_a_local_gate_keeps_no_argument_in_clear(tmp_path):
    gate = Local(POLICY, tmp_path)
    gate.call("pay", {"n": 1, "note": "marker-of-a-secret"})
    assert not any(b"marker-of" in path.read_bytes() for path in tmp_path.glob("ledger.*"))


def test_of_all_who_ask_with_one_id_one_is_allowed(gate_on):
    gate = gate_on(POLICY)
    first = gate.call("ping", id="job-1", claimant="a", session="first run")
    assert gate.call("ping", id="job-1", claimant="a", session="first run") == first
    assert gate.call("ping", id="job-1", claimant="b", session="second run")["error"] == "claimed"
    assert gate.call("send", id="job-1", claimant="b")["error"] == "id_reused"
    for claimant in "ab":
        assert gate.call("pay", {"n": 1}, id="job-2", claimant=claimant)["decision"] == "needs_approval"
    assert gate.ask("status", "job-2")["timeout"] == 40
    assert len(gate.records()) == 2


def test_a_local_gate_keeps_shared_ids_for_its_other_processes(tmp_path, clock):
    first, second = Local(POLICY, tmp_path), Local(POLICY, tmp_path)
    assert first.call("search", id="job", claimant="a")["decision"] == "allow"
    assert second.ask("outcome", "job", status="ok") == first.ask("outcome", "job", status="ok") == {}
    clock.now += 400 * 86400
    assert second.call("search", id="job", claimant="b")["error"] == "claimed"
    assert len(first.records()) == 2
