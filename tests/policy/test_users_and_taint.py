import pytest

from custos.call import Actor, Call, Restrict, User
from custos.policy import PolicyError, decide, decide_without_args, explain, load_policy

AGENT = Actor("agent")


def held(rule_terms, policy_terms="{}"):
    rule = f"{{id: r, decision: needs_approval, approval: {rule_terms}}}"
    return load_policy(f"approval: {policy_terms}\nrules: [{rule}]")


def test_a_yes_of_the_user_can_last():
    policy = held("{by: user, lasts: until_new_content}")
    terms = decide(policy, Call("t"), actor=AGENT).approval
    assert (terms.by, terms.lasts) == ("user", "until_new_content")
    insisting = Call("t", restrict=Restrict("needs_approval"))
    assert decide(policy, insisting, actor=AGENT).approval.lasts == "once"


@pytest.mark.parametrize(
    "term", ["group: a", "quorum: 2", "not_owner: true", "escalate: {after: 1m, group: a}"]
)
def test_by_user_does_not_load_beside_terms_for_reviewers(term):
    for blocks in ([f"{{by: user, {term}}}"], ["{by: user}", f"{{{term}}}"], [f"{{{term}}}", "{by: user}"]):
        with pytest.raises(PolicyError, match="`by: user` can't stand beside"):
            held(*blocks)
    terms = held(f"{{by: reviewer, {term}}}", "{by: user, lasts: until_new_content}").rules[0].approval
    assert (terms.by, terms.lasts) == ("reviewer", "once")


def test_lasts_needs_by_user():
    with pytest.raises(PolicyError, match="`lasts` needs `by: user`"):
        held("{lasts: until_new_content}")


@pytest.mark.parametrize(
    ("when", "user", "expected"),
    [
        ("user.id: kim", User("kim"), "allow"),
        ("user.id: kim", None, "deny"),
        ("not: {user.id: kim}", None, "deny"),
        ("user.id: {exists: false}", None, "allow"),
        ("user.groups: finance", User("kim", ("staff", "finance")), "allow"),
        ("user.groups: {some: finance}", User("kim", ("finance",)), "allow"),
        ("user.groups: finance", User("kim"), "deny"),
    ],
)
def test_rules_read_the_user(when, user, expected):
    policy = load_policy(f"rules: [{{id: r, when: {{{when}}}, decision: allow}}]")
    assert decide(policy, Call("t", user=user), actor=AGENT).decision == expected


OWN_RULES = """
on_taint: rules
tools: {edit: {risk: high}}
rules:
  - {id: after-a-hit, when: {taint: {gte: high}}, decision: needs_approval}
  - {id: edits, decision: allow}
"""


@pytest.mark.parametrize(("taint", "expected"), [("low", "allow"), ("critical", "needs_approval")])
def test_a_policy_can_weigh_taint_with_its_own_rules(taint, expected):
    policy = load_policy(OWN_RULES)
    assert decide(policy, Call("edit"), actor=AGENT, taint=taint).decision == expected
    assert decide_without_args(policy, tool="edit", actor=AGENT, taint=taint).decision == expected
    explanation = explain(policy, Call("edit"), actor=AGENT, taint=taint)
    assert explanation.steps[-1].rule == explanation.verdict.rule


@pytest.mark.parametrize(
    ("top", "imported", "expected"),
    [
        ("on_taint: rules", OWN_RULES, "rules"),
        ("on_taint: rules", "[]", "rules"),
        ("on_taint: rules", "tools: {pay: {risk: high}}", "needs_approval"),
        ("id: silent", OWN_RULES, "needs_approval"),
    ],
)
def test_the_risk_table_stays_on_for_a_file_that_relies_on_it(top, imported, expected):
    policy = load_policy(top + '\nrules: [{"@import": other}]', resolve=lambda _: imported.encode())
    assert policy.on_taint == expected


def test_a_policy_lists_the_context_that_it_reads():
    when = "{context.env: prod, not: {args.path: {under: $context.workspace}}}"
    policy = load_policy(f"rules: [{{id: r, when: {when}, decision: deny}}]")
    assert {("context", "env"), ("context", "workspace"), ("context", "home")} <= set(policy.context_paths)
    assert not policy.has_targets
    assert load_policy("tools: {mail: {targets: to}}").has_targets


def test_terms_name_the_values_that_notifications_show():
    assert held("{}", "{show: [args, context.ticket]}").rules[0].approval.show == (
        ("args",),
        ("context", "ticket"),
    )
    assert held("{show: []}", "{show: [args]}").rules[0].approval.show == ()
    with pytest.raises(PolicyError, match="only arguments and context"):
        held("{show: [session]}")
