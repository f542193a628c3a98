"""Conditions on effects. What a line's effects are is tested in tests/shell."""

import pytest
from hypothesis import given
from jsonschema import Draft202012Validator

import custos.shell
from custos.call import Call
from custos.policy import decide_without_args, describe, json_schema, lint, load_policy, policy_from_dict
from custos.policy.deciding import ruling_on_effects
from custos.shell import Effect
from tests.policy import reference
from tests.policy.helpers import AGENT, judge, one_rule, problems
from tests.policy.test_against_reference import RANDOM, quickly

READ, WRITE = Effect("read", path="/etc/a", place="outside"), Effect("write", path="/w/a", place="workspace")
UNKNOWN = Effect("unknown", program="odd")


@pytest.fixture
def analyses(monkeypatch):
    """Lists the arguments of each analysis, which still runs."""
    seen, real = [], custos.shell.effects_of
    monkeypatch.setattr(custos.shell, "effects_of", lambda *given: seen.append(given) or real(*given))
    return seen


@pytest.mark.parametrize(
    ("condition", "effects", "holds"),
    [
        ({"some": {"kind": "write"}}, [READ, WRITE], True),
        ({"some": {"kind": "write", "place": "outside"}}, [READ, WRITE], False),
        ({"every": {"path": {"under": "/w"}}}, [WRITE, UNKNOWN], False),
        ({"every": {"path": {"under": "$context.workspace"}}}, [WRITE], True),
        ({"every": {"kind": "read"}, "none": {"kind": "read"}}, [], True),
        ({"some": {"not": {"place": "workspace"}}}, [UNKNOWN], True),
        ({"every": {"label": {"ne": "secret"}}}, [READ], True),
    ],
)
def test_a_condition_looks_at_one_effect_at_a_time(condition, effects, holds):
    policy, call = one_rule({"effects": condition}, "allow"), Call("Bash", context={"workspace": "/w"})
    assert ruling_on_effects(policy, call, effects, actor=AGENT).rule == ("r" if holds else "")


POLICY = """
programs: {"odd  deploy": change_remote}
taints_when: {tool: Bash, effects: {some: {kind: [fetch, change_remote, unknown]}}}
rules:
  - {id: notes, when: {tool: note}, decision: allow}
  - {id: reads, when: {effects: {every: {kind: read}}}, decision: allow}
  - {id: rest, when: {effects: {none: {kind: discard}}}, decision: needs_approval}
"""


def test_effects_are_worked_out_once_and_only_if_a_rule_asks(analyses):
    assert not judge(POLICY, "note").taints
    assert analyses == []
    verdict = judge(POLICY, "Bash", {"command": "odd deploy"})
    assert (verdict.rule, verdict.taints) == ("rest", True)
    assert [given[3] for given in analyses] == [{"odd deploy": "change_remote"}]


def test_a_record_without_arguments_says_nothing_of_effects():
    policy = load_policy(POLICY)
    assert decide_without_args(policy, tool="Bash", actor=AGENT) is None
    assert decide_without_args(policy, tool="note", actor=AGENT).decision == "allow"
    assert ("context", "workspace") in policy.context_paths


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("taints_when: {effects: {some: {kind: wrte}}}", "`write`"),
        ("taints_when: {effects: {some: {knd: write}}}", "`kind`"),
        ("taints_when: {effects: {kind: write}}", "some"),
        ("taints_when: {effect: {some: {kind: write}}}", "`effects`"),
        ("programs: {odd: reads}", "`read`"),
        ("programs: {odd *: read}", "mytool deploy"),
    ],
)
def test_a_misspelling_does_not_load(source, hint):
    assert hint in problems(source)[0].hint


def test_lint_and_words():
    rules = [
        {"id": name, "when": {"effects": {"some": {"kind": kinds}}}, "decision": "deny"}
        for name, kinds in (("wide", ["write", "delete"]), ("narrow", "write"))
    ]
    policy = policy_from_dict({"rules": rules})
    assert [p.message for p in lint(policy)] == [
        "rule `narrow` is unreachable: rule `wide` always matches first"
    ]
    assert describe(policy.rules[0]) == 'for some effect (kind is "write" or "delete")'
    Draft202012Validator(json_schema()).validate({"rules": rules, "programs": {"odd": "read"}})


def on_effect(draw, depth=0):
    key = draw.choice(["kind", "place", "program", "not", "any_of"][: 5 if depth < 2 else 3])
    if key == "not":
        return {key: on_effect(draw, depth + 1)}
    if key == "any_of":
        return {key: [on_effect(draw, depth + 1), on_effect(draw, depth + 1)]}
    value = draw.choice(
        {"kind": ["read", "write"], "place": ["outside", "workspace"], "program": ["odd"]}[key]
    )
    return {key: draw.choice([value, {"ne": value}, {"in": [value]}, {"exists": draw.random() < 0.5}])}


@quickly
@given(RANDOM)
def test_the_engine_and_lint_agree_with_the_reference(draw):
    conditions = [{draw.choice(["some", "every", "none"]): on_effect(draw)} for _ in range(4)]
    rules = [{"id": str(n), "when": {"effects": c}, "decision": "deny"} for n, c in enumerate(conditions)]
    policy = policy_from_dict({"rules": rules})
    effects = draw.sample([READ, WRITE, UNKNOWN], draw.randrange(4))
    fields = [effect.fields() for effect in effects]
    expected = next((str(n) for n, c in enumerate(conditions) if reference.on_effects(c, fields)), "")
    assert ruling_on_effects(policy, Call("Bash"), effects, actor=AGENT).rule == expected
    assert not any(p.message.startswith(f"rule `{expected}` is unreachable") for p in lint(policy))
