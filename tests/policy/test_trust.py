import pytest

from custos.call import Restrict
from custos.policy import ApprovalTerms, Remember, load_policy, starters
from tests.policy.helpers import judge

SOURCE = """
default: allow
approval: {group: staff, timeout: 1h}
tools:
  clock: {risk: none, output: trusted}
  read_secret: {risk: high}
  read_*: {risk: low}
  edit: {risk: medium, output: trusted}
  mail: {risk: high, targets: [to, cc], max_calls_per_min: 2}
  fetch: {risk: none, targets: url}
  wire: {risk: critical, targets: [to]}
rules:
  - {id: never, when: {args.never: true}, decision: deny}
  - {id: old, when: {tool: post}, decision: redirect, to: mail}
  - {id: online, when: {args.online: true}, decision: allow, taints: true}
  - id: ask
    when: {args.ask: true}
    decision: needs_approval
    approval: {timeout: 10m, escalate: {after: 90s, group: leads}, not_owner: true,
               remember: {for: 2h, uses: 3}}
"""
POLICY = load_policy(SOURCE)
HELD = "needs_approval"


@pytest.mark.parametrize(
    "tool, claimed, risk",
    [
        ("read_a", None, "low"), ("read_a", "none", "low"), ("read_a", "medium", "medium"),
        ("read_secret", None, "high"), ("other", "low", "high"), ("other", "critical", "critical"),
    ],
)  # fmt: skip
def test_risk_is_the_higher_of_the_policys_and_the_callers(tool, claimed, risk):
    assert judge(POLICY, tool, risk=claimed).risk == risk


def test_without_tools_the_caller_sets_the_risk_and_nothing_taints():
    assert judge("default: allow", risk="low").risk == "low"
    assert judge("default: allow", risk="critical").decision == HELD
    verdict = judge("default: allow")
    assert (verdict.risk, verdict.taints, verdict.trusted) == ("high", False, False)


@pytest.mark.parametrize(
    "taint, decisions",
    [
        ("clean", ["allow", "allow", "allow", HELD]),
        ("low", ["allow", "allow", HELD, HELD]),
        ("high", ["allow", "deny", "deny", "deny"]),
        ("critical", ["allow", "deny", "deny", "deny"]),
    ],
)
def test_taint_lowers_the_highest_risk_that_passes(taint, decisions):
    assert [
        judge(POLICY, tool, taint=taint).decision for tool in ("clock", "read_a", "edit", "wire")
    ] == decisions


def test_on_taint_and_approval_from_tighten_further():
    assert judge(SOURCE + "on_taint: deny", "edit", taint="low").decision == "deny"
    assert judge(SOURCE + "approval_from: medium", "edit").decision == HELD
    assert judge(SOURCE + "approval_from: medium", "read_a").decision == "allow"


@pytest.mark.parametrize(
    "tool, args, vouched, taint, decision, unvouched",
    [
        ("mail", {"to": "a", "cc": []}, ["to"], "low", "allow", ()),
        ("mail", {"to": "a", "cc": "b"}, ["to"], "low", HELD, ("cc",)),
        ("mail", {"to": 0}, [], "low", HELD, ("to",)),
        ("mail", {"to": ""}, ["to"], "low", HELD, ()),
        ("mail", {"to": "a"}, [], "clean", "allow", ("to",)),
        ("mail", {"to": "a"}, ["to"], "high", "deny", ()),
        ("fetch", {"url": "a"}, [], "low", HELD, ("url",)),
        ("fetch", {"url": "a"}, [], "high", "deny", ("url",)),
        ("wire", {"to": "a"}, ["to"], "low", HELD, ()),
    ],
)
def test_vouched_targets_pass_at_low_taint(tool, args, vouched, taint, decision, unvouched):
    verdict = judge(POLICY, tool, args, vouched=vouched, taint=taint)
    assert (verdict.decision, verdict.unvouched) == (decision, unvouched)


def test_trust_never_loosens_a_rule():
    assert judge(POLICY, "mail", {"to": "a", "ask": True}, vouched=["to"], taint="low").decision == HELD
    assert judge(POLICY, "wire", {"never": True}, taint="low").reason == "denied by rule never"


def test_output_taints_unless_it_is_trusted():
    verdicts = [judge(POLICY, "edit"), judge(POLICY, "edit", {"online": True}), judge(POLICY, "other")]
    assert [(v.taints, v.trusted) for v in verdicts] == [(False, True), (True, False), (True, False)]


def test_the_rate_limit_counts_the_tool_that_would_run():
    assert POLICY.tool(judge(POLICY, "post").tool).max_calls_per_min
    assert POLICY.has_rate_limits


def test_a_rules_terms_override_the_policys_key_by_key():
    assert judge(POLICY, args={"ask": True}).approval == ApprovalTerms(
        "staff", 1, 600, 90, "leads", True, Remember(7200, 3)
    )
    assert judge(POLICY, "wire").approval == ApprovalTerms("staff", timeout=3600)
    assert judge(POLICY, args={"ask": True}, taint="high").approval is None


def test_the_callers_restriction_only_tightens():
    assert judge(POLICY, args={"never": True}, restrict=Restrict("allow")).decision == "deny"
    assert judge(POLICY, restrict=Restrict("deny", "blocked here")).reason == "blocked here"
    assert judge(POLICY, args={"ask": True}, restrict=Restrict(HELD)).approval.remember is None


def test_shadow_mode_allows_the_call_as_sent_and_records_its_opinion():
    verdict = judge(SOURCE + "mode: shadow", "post", {"ask": True})
    assert (verdict.decision, verdict.advised, verdict.rule, verdict.approval) == ("allow", HELD, "ask", None)
    assert (verdict.tool, verdict.rewritten) == ("post", False)


def test_the_callers_restriction_holds_in_shadow_mode():
    verdict = judge(SOURCE + "mode: shadow", args={"never": True}, restrict=Restrict(HELD))
    assert (verdict.decision, verdict.advised, verdict.approval.group) == (HELD, "deny", "staff")


def test_a_draft_under_the_office_starter_vouches_for_nobody():
    verdict = judge(starters()["office-assistant"], "create_draft", {"to": "a@example.com"}, taint="low")
    assert (verdict.decision, verdict.trusted) == ("allow", False)
