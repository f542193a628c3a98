"""What a draft would have changed on real calls."""

import random
from datetime import timedelta

import msgspec
import pytest
from django.utils import timezone

from accounts.models import Agent
from approvals.actions import cast_vote
from approvals.grants import GrantRequest
from approvals.models import Approval
from custos.policy import load_policy
from ledger.sealing import seal_waiting
from policies import simulations
from policies.actions import publish, set_input_log
from policies.models import Simulation
from policies.preview import Preview
from tests.policies.conftest import OFFICE, Caller, send

STRICT = OFFICE.replace("1000", "10")
OPEN = "id: office\ndefault: allow\n"
TRUST = OPEN + "tools:\n  read_*: {risk: low}\n  send: {risk: high, output: trusted}\n"


def preview(text):
    seal_waiting()
    simulation = simulations.start_preview(load_policy(text), 24, by="ada")
    simulations.run_next()
    simulation.refresh_from_db()
    return msgspec.convert(simulation.report, Preview)


def moves(text):
    groups = [group for group in preview(text).groups if group.before != group.after]
    return {(group.tool, group.before, group.after): group.count for group in groups}


def details(text):
    return [(group.tool, *group.details) for group in preview(text).groups if group.details]


def some_calls(call):
    for amount in (5, 50, 5000):
        call("pay", {"amount": amount})
    call("read_file")
    call("delete_file")


def test_without_arguments_what_depends_on_them_is_unknown(call):
    some_calls(call)
    found = preview(STRICT.replace("read_*", "delete_*"))
    assert found.before == {"allow": 3, "needs_approval": 1, "deny": 1}
    assert found.after == {"allow": 1, "deny": 1, "unknown": 3}
    assert found.flips == 2
    assert [(group.tool, group.after) for group in found.groups] == [
        ("delete_file", "allow"),
        ("read_file", "deny"),
        ("pay", "unknown"),
        ("pay", "unknown"),
    ]


def test_a_tool_whose_rules_did_not_change_is_known_without_its_arguments(call):
    some_calls(call)
    assert moves(OFFICE.replace("read_*", "list_*")) == {("read_file", "allow", "deny"): 1}


def test_one_is_not_taken_for_true_when_rules_are_compared(call):
    publish(OFFICE.replace("{gt: 1000}", "{eq: 1}"), by="test")
    call("pay", {"amount": 1})
    assert moves(OFFICE.replace("{gt: 1000}", "{eq: true}")) == {("pay", "needs_approval", "unknown"): 1}


def test_the_input_log_makes_it_exact(call):
    set_input_log("office", 7, by="ada")
    some_calls(call)
    assert moves(STRICT) == {("pay", "allow", "needs_approval"): 1}


def test_other_policies_calls_are_left_out(call):
    publish("id: other\n", by="test")
    Caller("other", "stranger")("read_file")
    assert preview(STRICT).calls == 0


def test_the_callers_own_restriction_and_a_pause_still_apply(call):
    call("other", restrict={"decision": "deny"})
    Agent.objects.update(paused=True)
    call("read_file")
    assert (preview(OPEN).calls, moves(OPEN)) == (2, {})


@pytest.mark.parametrize("kept", [None, 1])
def test_a_grant_applies_again_only_where_the_draft_permits_one(call, reviewer, kept):
    remembering = OFFICE.replace("needs_approval", "needs_approval\n    approval: {remember: {for: 1h}}")
    publish(remembering, by="test")
    set_input_log("office", kept, by="ada")
    call("pay", {"amount": 5000})
    cast_vote(Approval.objects.get().pk, "approve", by=reviewer, remember=GrantRequest())
    assert call("pay", {"amount": 5000})["decision"] == "allow"
    assert moves(remembering + "# same\n") == {}
    for draft in OFFICE, remembering.replace("{remember", "{quorum: 2, remember"):
        assert moves(draft) == {("pay", "allow", "needs_approval"): 1}


def test_a_change_to_cascades_context_does_not_pass_for_no_change(call):
    text = "name: office\ncontext: {stage: test}\nrules: [{field: stage, op: eq, value: test}]\n"
    publish(text, by="test")
    set_input_log("office", 1, by="ada")
    assert call("deploy")["decision"] == "allow"
    assert moves(text.replace("stage: test", "stage: live")) == {("deploy", "allow", "deny"): 1}


def test_a_recorded_risk_is_not_taken_for_the_callers(call):
    publish(OPEN, by="test")
    call("read_file")
    draft = (
        "id: office\ntools: {read_file: {risk: low}}\nrules: [{id: safe, when: {risk: low}, decision: allow}]"
    )
    assert moves(draft) == {("read_file", "allow", "unknown"): 1}


def test_turning_on_trust_shows_the_calls_that_taint_would_hold(call):
    publish(OPEN, by="test")
    for tool, session in (("send", "a"), ("read_mail", "a"), ("send", "a"), ("send", "b")):
        call(tool, session=session)
    assert moves(TRUST) == {("send", "allow", "needs_approval"): 1}


def test_trusting_a_tool_does_not_pass_for_no_change(call):
    publish(TRUST, by="test")
    call("read_mail", session="a")
    assert call("send", session="a")["decision"] == "needs_approval"
    assert moves(TRUST + "# same\n") == {}
    trusting = TRUST.replace("{risk: low}", "{risk: low, output: trusted}")
    assert moves(trusting) == {("send", "needs_approval", "unknown"): 1}


def test_a_new_rate_limit_is_counted_through_the_calls(call):
    publish(TRUST, by="test")
    set_input_log("office", 1, by="ada")
    call.many([{"tool": "send"}] * 5)
    assert moves(TRUST.replace("risk: high", "risk: high, max_calls_per_min: 2")) == {
        ("send", "allow", "deny"): 3
    }


def test_entering_and_leaving_shadow_mode_show_what_runs(call):
    call("delete_file")
    assert moves(OFFICE + "mode: shadow\n") == {("delete_file", "deny", "allow"): 1}
    publish(OFFICE + "mode: shadow\n", by="test")
    call("drop_table")
    assert moves(OFFICE) == {("drop_table", "allow", "deny"): 1, ("delete_file", "allow", "deny"): 1}


def test_a_cedar_draft_is_judged_on_kept_inputs_only(call):
    call("pay", {"amount": 5})
    set_input_log("office", 1, by="ada")
    call("read_file")
    draft = "id: office\ncedar: forbid(principal, action, resource);\n"
    assert moves(draft) == {("pay", "allow", "unknown"): 1, ("read_file", "allow", "deny"): 1}


def random_policy(draw):
    tools = ["a", "b", "c"]
    conditions = ["", ", args.n: {gt: 1}", ", args.n: {exists: false}", ", risk: low", ", server: s"]
    decisions = ["allow", "allow", "deny", "redirect, to: c", "transform, set: {args.n: 0}"]
    rules = [
        f"{{id: r{n}, when: {{tool: {draw(tools)}{draw(conditions)}}}, decision: {draw(decisions)}}}"
        for n in range(draw([1, 2, 4]))
    ]
    declared = [
        f"{tool}: {{risk: {draw(['none', 'low', 'high'])}, output: {draw(['trusted', 'untrusted'])}}}"
        for tool in tools
    ]
    trust = draw(["", f"on_taint: deny\ntools: {{{', '.join(declared)}}}\n"])
    return f"id: office\ndefault: {draw(['allow', 'allow', 'deny'])}\n{trust}rules: [{', '.join(rules)}]\n"


@pytest.mark.parametrize("kept", [None, 1])
@pytest.mark.parametrize("seed", range(12))
def test_whatever_a_preview_claims_is_what_the_draft_then_does(call, monkeypatch, seed, kept):
    monkeypatch.setattr("policies.preview.CALLS_PER_GROUP", 100)
    draw = random.Random(seed).choice
    old, new = random_policy(draw), random_policy(draw)
    if seed % 2:  # A small edit, as most are.
        new = old.replace(*draw([("allow}", "deny}"), ("gt: 1", "gt: 0"), ("tool: c", "tool: b")]), 1)
    bodies = [
        {"id": str(n), "tool": draw("abc"), "args": draw([{}, {"n": 1}, {"n": 2}, {"n": "2"}])}
        | {"session": draw("uvwxyz"), "risk": draw([None, None, "low", "high"]), "server": draw([None, "s"])}
        for n in range(40)
    ]
    publish(old, by="test")
    set_input_log("office", kept, by="ada")
    claimed = {answer["id"]: answer["decision"] for answer in call.many(bodies)}
    claimed |= {one.call_id: group.after for group in preview(new).groups for one in group.examples}
    publish(new, by="test")
    wrong = [
        a for a in Caller("office", "twin").many(bodies) if claimed[a["id"]] not in (a["decision"], "unknown")
    ]
    assert wrong == [], (old, new)


def test_a_long_preview_waits_for_the_worker_and_reports_progress(as_admin, call, monkeypatch):
    monkeypatch.setattr(simulations, "AT_ONCE_CALLS", 10)
    monkeypatch.setattr(simulations, "MOST_CALLS", 25)
    monkeypatch.setattr(simulations, "REPORT_EVERY_SECONDS", -1)
    call.many([{"tool": "read_file"}] * 30)
    seal_waiting()
    assert "Waiting for the worker" in send(as_admin, "preview", "id: office", hours=24).text
    address, seen, update = f"/policies/runs/{Simulation.objects.get().pk}/", [], simulations._update

    def watched(simulation, **fields):
        seen.append(as_admin.get(address).text if simulation.is_open and fields.get("done") == 11 else "")
        return update(simulation, **fields)

    monkeypatch.setattr(simulations, "_update", watched)
    assert simulations.run_next()
    assert "10 of 25 calls" in "".join(seen)
    finished = as_admin.get(address).text
    assert "25 of 25 calls would change" in finished
    assert "The period holds more" in finished


def test_a_run_whose_worker_died_is_taken_over(call):
    simulation = simulations.start_replay("office", by="ada")
    Simulation.objects.update(status="running")
    assert not simulations.run_next()
    Simulation.objects.update(touched_at=timezone.now() - timedelta(minutes=2))
    assert simulations.run_next()
    simulation.refresh_from_db()
    assert simulation.status == "done"


@pytest.mark.parametrize("kept", [None, 1])
def test_a_draft_is_compared_with_the_version_in_force_and_not_with_the_record(call, kept):
    set_input_log("office", kept, by="ada")
    some_calls(call)
    stricter = STRICT.replace("read_*", "list_*")
    publish(stricter, by="test")
    untouched = preview(stricter)
    assert (untouched.calls, untouched.flips, untouched.unknown) == (5, 0, 0)
    assert moves(OFFICE)["read_file", "deny", "allow"] == 1


REWRITING = OPEN + "rules:\n  - {id: soft, when: {tool: delete}, decision: redirect, to: trash}\n"


@pytest.mark.parametrize("kept", [None, 1])
def test_a_removed_redirect_and_other_approvers_are_changes(call, kept):
    set_input_log("office", kept, by="ada")
    call("pay", {"amount": 5000})
    assert details(OFFICE + "approval: {group: finance}\n") == [
        ("pay", "needs 1 reviewer of finance, within 15 min (now: 1 reviewer, within 15 min)")
    ]
    publish(REWRITING, by="test")
    call("delete")
    assert details(OPEN) == [("delete", "runs delete (now: trash)")]


def test_other_arguments_and_other_taint_are_changes_or_unknown(call):
    capping = OPEN + "rules: [{id: cap, when: {tool: find}, decision: transform, set: {args.n: 1}}]\n"
    tainting = OPEN + "taints_when: {args.n: 9}\n"
    publish(OPEN, by="test")
    call("find", {"n": 9}, session="unlogged")
    assert [(found.flips, found.unknown) for found in map(preview, (capping, tainting))] == [(0, 1)] * 2
    set_input_log("office", 1, by="ada")
    call.many([{"tool": "find", "args": {"n": n}} for n in (1, 9)])
    assert [preview(capping).flips, preview(tainting).flips] == [1, 1]
    assert details(capping) == [("find", "runs with other arguments")]
    assert details(tainting) == [("find", "taints its session")]
