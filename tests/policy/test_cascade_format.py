import pytest

from custos.policy import load_policy, policy_from_dict
from tests.policy.helpers import judge, problems

POLICY = load_policy("""
name: careful
context: {role: guest}
rules:
  - {field: name, op: nin, value: [wipe]}
  - {field: confidence, op: gte, value: 0.6}
  - any_of:
      - {field: name, op: startswith, value: get}
      - {field: role, op: eq, value: admin}
strategy: linear
top_k: 2
""")


def test_all_rules_must_hold_and_the_first_that_does_not_is_named():
    assert judge(POLICY, "get_a", confidence=0.6).decision == "allow"
    assert judge(POLICY, "put", confidence=0.9, context={"role": "admin"}).decision == "allow"
    verdicts = [judge(POLICY, "wipe"), judge(POLICY, "get_a"), judge(POLICY, "put", confidence=0.9)]
    assert [(v.decision, v.rule) for v in verdicts] == [("deny", f"rule-{n}") for n in (1, 2, 3)]
    assert (
        judge(POLICY, "get_a", confidence=0.1).reason == "the policy requires that confidence is at least 0.6"
    )


def test_its_settings_stay_on_the_policy():
    assert (POLICY.id, POLICY.format, POLICY.strategy, POLICY.top_k) == ("careful", "cascade", "linear", 2)
    assert judge("name: a\ncontext: {n: 1}\nrules: [{field: n, op: eq, value: 1}]").decision == "allow"


def leaf(op, value):
    return {"field": "arguments.x", "op": op, "value": value}


@pytest.mark.parametrize(
    "rule, passes, fails",
    [
        (leaf("eq", "a*"), "a*", "ab"), (leaf("neq", 1), 2, None), (leaf("regex", "a|b"), "bc", "cb"),
        (leaf("contains", "a"), ["a"], ["ab"]),
        (leaf("contains", "a"), "bab", "b"), (leaf("type", "int"), 1, "1"),
        (leaf("exists", None), 0, None), (leaf("endswith", "a"), "ba", "ab"), (leaf("lt", 5), 4, "4"),
        (leaf("startswith", "/app/"), "/app/a", "/app/../a"),
        ({"not_": leaf("eq", 1)}, 2, None), ({"not_": [leaf("eq", 1)]}, 2, 1),
        ({"compose": "not", "rule": leaf("eq", 1)}, 2, 1),
        ({"compose": "any_of", "rules": [leaf("eq", 1), leaf("eq", 2)]}, 2, 3),
        ({"compose": "all_of", "rules": [leaf("gt", 1), leaf("lt", 3)]}, 2, 3),
    ],
)  # fmt: skip
def test_operators_and_both_spellings_of_composites(rule, passes, fails):
    policy = policy_from_dict({"name": "p", "rules": [rule]})
    assert [judge(policy, args={"x": x}).decision for x in (passes, fails)] == ["allow", "deny"]


@pytest.mark.parametrize(
    "source, said",
    [
        ("name: p", "`rules` is missing"),
        ("name: p\nrules: [{field: name, op: like, value: a}]", "unknown value `like`"),
        ("name: p\nrules: [{field: name, op: in, value: a}]", "expected a list"),
        ("name: p\nrules: [{not_: [{field: a, op: exists}, {field: b, op: exists}]}]", "takes one rule"),
        # Taken for cascade's, these would allow by default.
        ("name: p\ndefault: deny\nrules: []", "unknown key `name`"),
        ("name: p\nrules: [{id: a, decision: allow}]", "unknown key `name`"),
    ],
)
def test_mistakes_are_refused(source, said):
    assert said in problems(source)[0].message
