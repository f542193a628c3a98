import asyncio
import json

import pytest

from custos import DecisionPipeline, Gate, InvalidInput, Unavailable, actions, rules
from custos.selection.audit_trail import AuditTrail
from tests.selection.support import calls, custos, names
from tests.support.instance import unique


def test_every_call_of_a_guard_is_on_a_ledger_that_verifies_and_replays(pipe):
    result = pipe.guard(calls(a=0.9, b=0.5, rm=1), [rules.safe_tools()])
    pipe.finish(result["selected"][0], "output")
    recorded = AuditTrail().query(audit_id=result["audit_id"])
    assert {entry["tool_name"]: entry["decision"] for entry in recorded} == {
        "a": "allow",
        "b": "deny",
        "rm": "deny",
    }
    assert [entry["tool_name"] for entry in AuditTrail().query(status="selected")] == ["a"]
    found = AuditTrail().verify()
    assert (found["valid"], found["entries"], found["first_broken"], found["errors"]) == (True, 5, None, [])
    checked = custos("audit", "verify", "--replay")
    assert checked.returncode == 0, checked.stdout


def test_a_changed_record_fails_verification(pipe):
    pipe.guard(calls(a=1, rm=1), [rules.safe_tools()])
    pipe.audit.path.write_bytes(pipe.audit.path.read_bytes().replace(b'"tool":"rm"', b'"tool":"ls"'))
    found = AuditTrail().verify()
    assert not found["valid"] and found["first_broken"] == 2
    assert custos("audit", "verify").returncode == 1


def test_verifying_where_there_is_no_ledger_fails_and_creates_nothing(home):
    assert not AuditTrail().verify()["valid"] and not home.exists()


def test_no_argument_context_or_result_reaches_any_file(pipe, home):
    secret = "hunter2-secret"
    proposed = [{"name": name, "arguments": {"key": secret}, "note": secret} for name in ("a", "rm")]
    result = pipe.guard(
        proposed, [rules.safe_tools()], context={"user": secret}, actions={"rm": actions.redirect("b")}
    )
    pipe.finish(result["selected"][0], secret)
    pipe.record_outcome("a", expected=secret, actual=secret)
    pipe.close()
    assert not [path for path in home.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def test_nothing_is_selected_when_the_ledger_can_not_be_written(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(Unavailable):
        DecisionPipeline(audit=AuditTrail(tmp_path / "file" / "ledger.jsonl")).guard(calls(a=1))


def test_a_call_has_one_outcome(pipe):
    (entry,) = pipe.guard(calls(a=1))["selected"]
    pipe.finish(entry)
    with pytest.raises(InvalidInput):
        pipe.finish(entry)
    assert pipe.governance_report()["scores"] == {"a": 0.1}


async def test_a_report_lists_decisions_and_keeps_names_as_text(pipe):
    await pipe.aguard([{"name": "<script>"}])
    assert json.loads(json.dumps(pipe.audit_report()))["entries"][0]["tool_name"] == "<script>"
    assert "<td>&lt;script&gt;</td>" in pipe.audit_report("html")


def test_through_a_gate_a_refused_call_gives_its_place_to_the_next(instance, home):
    policy = f"version: 1\nid: {unique('p')}\ndefault: allow\n"
    policy += "rules: [{id: r, when: {tool: a}, decision: deny}]"
    with instance.gate(policy) as gate:
        pipe = DecisionPipeline(gate=gate)
        result = pipe.guard(calls(a=0.9, b=0.8, c=0.7, rm=1), [rules.safe_tools()])
        pipe.finish(result["selected"][0], error=True)
    assert names(result) == ["b"] and [entry["passed"] for entry in result["gate_results"]] == [
        False,
        True,
        True,
        False,
    ]
    records = instance.records(trace_id=result["audit_id"])
    assert [(record.get("tool"), record.get("decision") or record["status"]) for record in records] == [
        ("rm", "deny"),
        ("a", "deny"),
        ("b", "allow"),
        ("c", "deny"),
        (None, "error"),
    ]
    assert pipe.governance_report()["scores"] == {"b": -0.1} and not (home / "ledger.jsonl").exists()


async def test_reviewers_votes_feed_the_scores_and_their_edit_is_what_is_selected(instance):
    first, second = unique("first"), unique("second")
    with instance.gate(f"version: 1\nid: {unique('p')}\ndefault: needs_approval\nrules: []") as gate:
        pipe = DecisionPipeline(gate=gate)
        guarding = asyncio.create_task(pipe.aguard(calls(**{first: 0.9, second: 0.8})))
        await asyncio.to_thread(instance.vote, "deny", tool=first)
        await asyncio.to_thread(instance.vote, "approve", {"args": {"n": 1}}, tool=second)
        result = await guarding
    assert [(entry["name"], entry["arguments"]) for entry in result["selected"]] == [(second, {"n": 1})]
    assert pipe.governance_report()["scores"] == {second: 0.1, first: -0.1}


def test_a_hold_that_nobody_could_vote_on_teaches_nothing(tmp_path):
    (tmp_path / "p.yaml").write_text("version: 1\nid: p\ndefault: needs_approval\nrules: []")
    with Gate.local(tmp_path / "p.yaml") as gate:
        pipe = DecisionPipeline(gate=gate)
        assert not pipe.guard(calls(a=1))["passed"]
    assert pipe.governance_report()["scores"] == {}
