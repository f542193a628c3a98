"""Kept inputs: who sees them, for how long, and the exact replay."""

import re

import pytest
from django.core.management import CommandError
from django.db.models import F

from custos.call import Call
from custos.lifecycle import verdicts
from ledger.sealing import seal_waiting
from policies import exact_replay, inputs, simulations
from policies.actions import publish, set_input_log
from policies.models import LoggedInput, Simulation
from tests.accounts.steps import recorded
from tests.policies.conftest import OFFICE, send
from tests.policies.test_publishing import command

SECRET = "marker-7f3a"
STRICT = OFFICE.replace("1000", "10")


@pytest.fixture
def logged(call):
    set_input_log("office", 7, by="ada")
    return call


def test_nothing_is_kept_by_default(call):
    call("pay", {"amount": 5})
    assert not LoggedInput.objects.exists()


def test_each_switch_is_on_the_ledger_and_off_erases(as_admin, call):
    for days in (3, 3, 1):
        as_admin.post("/policies/inputs/office/", {"days": days})
    call("pay", {"amount": 5})
    assert "1 call kept" in as_admin.get("/policies/inputs/office/").text
    as_admin.post("/policies/inputs/office/", {"off": ""})
    assert [(e["by"], e["detail"]["days"]) for e in recorded("policy.input_log")] == [
        ("ada", 3),
        ("ada", 1),
        ("ada", None),
    ]
    assert not inputs.retained("office").exists()
    assert inputs.erase_expired() == 1


@pytest.mark.parametrize("days", ["0", "366", "a week", ""])
def test_a_bad_period_changes_nothing(as_admin, office, days):
    assert as_admin.post("/policies/inputs/office/", {"days": days}).status_code == 400
    assert recorded("policy.input_log") == []


def test_inputs_past_their_time_are_erased(logged):
    logged("pay", id="old")
    LoggedInput.objects.update(at=F("at") - 7 * inputs.DAY - 1)
    logged("pay", id="new")
    assert not inputs.Lookup("office", ["old"]).has("mailer", "old")
    inputs.erase_expired()
    assert [row.call_id for row in LoggedInput.objects.all()] == ["new"]


def test_arguments_are_stored_encrypted_and_shown_only_to_the_admin_who_previews(
    logged, as_admin, as_other_admin
):
    logged("pay", {"amount": 50, "memo": f"<b>{SECRET}\u202e"})
    seal_waiting()
    page = send(as_admin, "preview", STRICT, hours=24).text
    stored = [bytes(LoggedInput.objects.get().encrypted), Simulation.objects.get().report, recorded(), page]
    assert SECRET not in repr(stored)
    [address] = re.findall(r'hx-get="([^"]+)"', page)
    assert f"&lt;b&gt;{SECRET}⟨U+202E⟩" in as_admin.get(address).text
    assert as_other_admin.get(address).status_code == 404
    set_input_log("office", None, by="ada")
    assert "no longer kept" in as_admin.get(address).text


def test_a_replay_reproduces_each_decision_under_its_own_version(logged, as_admin):
    logged("pay", {"amount": 50, "big": 2**63, "text": "é" * 40_000})
    publish(STRICT, by="test")
    logged("pay", {"amount": 50.0})
    logged("pay", {"amount": "50"})
    assert command("replay", "office") == "3 of 3 decisions reproduced, 0 wrong\n"
    as_admin.post("/policies/replay/office/")
    simulations.run_next()
    assert (
        "3 of 3 decisions reproduced exactly"
        in as_admin.get(f"/policies/runs/{Simulation.objects.get().pk}/").text
    )


def test_a_replay_finds_a_decision_that_its_policy_would_not_give(logged, monkeypatch):
    decide = verdicts.decide
    monkeypatch.setattr(verdicts, "decide", lambda policy, call, **more: decide(policy, Call("pay"), **more))
    assert logged("pay", {"amount": 5000})["decision"] == "allow"
    seal_waiting()
    [problem] = exact_replay.run("office").problems
    assert "needs_approval" in problem.message
    with pytest.raises(SystemExit, match="1"):
        command("replay", "office")


def test_a_replay_checks_the_kept_input_against_the_records_hash(logged):
    logged("pay", {"amount": 5}, id="one")
    seal_waiting()
    LoggedInput.objects.all().delete()
    inputs.keep([inputs.KeptInput("office", "mailer", Call("pay", {"amount": 6}, id="one"), "clean")])
    assert [problem.code for problem in exact_replay.run("office").problems] == ["input_mismatch"]


def test_replaying_an_empty_log_is_not_a_pass(call):
    with pytest.raises(CommandError, match="holds no calls"):
        command("replay", "office")


def test_turning_the_log_off_and_on_again_brings_nothing_back(call):
    set_input_log("office", 7, by="ada")
    call("pay", {"amount": 5})
    assert LoggedInput.objects.count() == 1
    set_input_log("office", None, by="ada")
    set_input_log("office", 7, by="ada")
    assert not LoggedInput.objects.exists()
