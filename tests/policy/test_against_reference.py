"""Generated policies and calls. Hypothesis draws the seed and the size, as drawing each value is slow."""

import json
import re
from contextlib import suppress
from unittest.mock import patch

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from custos.call import DECISIONS, Actor, Call
from custos.lifecycle.sequences import Sequence
from custos.policy import (
    PolicyError,
    decide_without_args,
    explain,
    json_schema,
    lint,
    load_policy,
    policy_from_dict,
    starters,
)
from custos.policy.text_conditions import TextCondition
from tests.policy import reference
from tests.policy.helpers import AGENT, judge

quickly = settings(
    max_examples=200, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
RANDOM = st.randoms(use_true_random=True)

TOOLS = ["a", "b", "ab", "ba", "abc", "a/b", "a//b"]
TEXTS = [*TOOLS, "", "1", "/a", "/a/", "/a/b", "/ab", "/b/../a", "/a/../b", "./a/b", "../a", "//a/b"]
GLOBS = ["*", "a*", "*b", "?", "a?", "*a*", "a*c", "/a/*", "*/b", "/?/b", "a/*"]
NUMBERS = [0, 1, 1.0, 2, 2.5, -1]
SCALARS = [*TEXTS, *NUMBERS, True, False]
OPERANDS = {
    **dict.fromkeys(("eq", "ne"), SCALARS),
    **dict.fromkeys(reference.ON_NUMBERS, NUMBERS),
    **dict.fromkeys(("prefix", "suffix", "contains"), TEXTS),
    "regex": ["a", "^a", "b$", "^(a|b)+$", "/.*/", "[0-9]"],
    "under": ["/a", "/a/b/", "a"],
    "exists": [True, False],
    "type": list(reference.TYPES),
}


def condition(draw, depth=0):
    form = draw.randrange(8 if depth < 2 else 7)
    if form < 2:
        return draw.choice(TEXTS + GLOBS * 2 + SCALARS)
    if form == 2:
        return draw.sample(GLOBS + SCALARS, 2)
    if form == 3:
        return {draw.choice(["in", "not_in"]): draw.sample(SCALARS, 3)}
    if form == 4:
        op = draw.choice(["eq", "ne", "in", "not_in", *reference.ON_NUMBERS, *reference.ON_TEXT, None])
        operand = draw.choice(["$args.x", "$args.y", "$args.z"])
        return {op: operand} if op else operand
    if form == 7:
        return {draw.choice(["every", "some"]): condition(draw, depth + 1)}
    return {op: draw.choice(OPERANDS[op]) for op in draw.sample(list(OPERANDS), draw.choice([1, 1, 2]))}


def when(draw, depth=0):
    entries = {}
    for key in draw.sample(
        ["tool", "args.x", "args.y", "not", "all_of", "any_of"][: 6 if depth < 2 else 3], draw.randint(1, 2)
    ):
        if key == "not":
            entries[key] = when(draw, depth + 1)
        elif key.endswith("_of"):
            entries[key] = [when(draw, depth + 1) for _ in range(2)]
        else:
            entries[key] = (
                draw.choice(TOOLS + GLOBS) if key == "tool" and draw.random() < 0.7 else condition(draw)
            )
    return entries


def patterned(draw):
    """Many of these on one path make the engine screen them."""
    op = draw.choice(["prefix", "suffix", "contains", "regex", "eq", None, None])
    pattern = (
        {op: draw.choice(OPERANDS[op] if op == "regex" else TEXTS)}
        if op
        else draw.sample(GLOBS[1:] + TEXTS, 2)
    )
    return {draw.choice(["tool", "args.x"]): pattern, "args.y": draw.choice(NUMBERS)}


def policy(draw, size):
    make, rules = draw.choice([when, patterned]), []
    for number in range(size):
        decision = draw.choice(["allow"] * 5 + ["deny", "needs_approval", "redirect", "transform"])
        extra = {
            "redirect": {"to": draw.choice(TOOLS)},
            "transform": {"set": {"args.x": draw.choice(SCALARS)}},
        }
        rules.append(
            {"id": f"r{number}", "when": make(draw), "decision": decision, **extra.get(decision, {})}
        )
    return {"default": draw.choice(["allow", "deny", "needs_approval"]), "rules": rules}


def call(draw):
    def value(usual):
        return draw.choice(
            [draw.choice(usual)] * 4
            + [draw.choice(SCALARS), None, {}, draw.sample([*SCALARS, None], draw.randrange(3))]
        )

    return draw.choice(TOOLS), {"x": value(TEXTS), "y": value(NUMBERS), "z": value(TEXTS + GLOBS)}


@quickly
@given(RANDOM, st.integers(1, 40))
def test_the_engine_agrees_with_the_reference(draw, size):
    data = policy(draw, size)
    loaded = policy_from_dict(data)
    for _ in range(30):
        tool, args = call(draw)
        expected = reference.evaluate(data, tool, args)
        with patch.object(TextCondition, "_may_match", return_value=False):  # it knows one spelling only
            verdict = judge(loaded, tool, args)
        assert (verdict.decision, verdict.rule, verdict.tool, verdict.args) == expected
        assert DECISIONS.index(judge(loaded, tool, args).decision) >= DECISIONS.index(expected[0])


@quickly
@given(RANDOM, st.integers(1, 12))
def test_lint_explanations_and_previews_never_contradict_a_decision(draw, size):
    data = policy(draw, size)
    loaded = policy_from_dict(data)
    unreachable = {
        found[1] for p in lint(loaded) if (found := re.match(r"rule `(\w+)` is unreachable", p.message))
    }
    for _ in range(15):
        tool, args = call(draw)
        explanation = explain(loaded, Call(tool, args), actor=AGENT)
        verdict, steps = explanation.verdict, explanation.steps
        assert steps[-1].rule == verdict.rule
        assert not unreachable & {step.rule for step in steps if step.outcome in ("matched", "rewritten")}
        blind = decide_without_args(loaded, tool=tool, actor=AGENT)
        assert blind is None or (blind.decision, blind.rule) == (verdict.decision, verdict.rule)


def counting_policy(draw):
    def some_of(**options):
        return {key: draw.choice(values) for key, values in options.items() if draw.random() < 0.6}

    def on_call():
        return {"tool": draw.choice(["a", "b", ["a", "b"]]), **some_of(**{"args.y": [{"gt": 0.1}]})}

    def rule(number):
        same = [{"args.x": "args.x"}, {"args.x": "args.y"}]
        found = {"after": on_call() | some_of(same=same, within=["5s", "60s"])}
        for _ in range(draw.choice([0, 0, 1, 1, 2])):
            found = {"not": found}
        decision = draw.choice(["allow", "allow", "deny", "needs_approval", "transform"])
        rewrite = {"set": {"args.y": 2}} if decision == "transform" else {}
        return {"id": f"r{number}", "when": on_call() | found, "decision": decision, **rewrite}

    def limit(number):
        given = some_of(sum=["args.y"], by=[[], ["args.x"]])
        most = draw.choice([0.6, 3, 5] if "sum" in given else [1, 3, 8])
        terms = {"per": draw.choice(["5s", "60s", "session"]), "over": draw.choice(DECISIONS[1:])}
        return {"id": f"l{number}", "when": on_call(), "max": most, **given, **terms}

    rules, limits = map(rule, range(draw.randrange(4))), map(limit, range(draw.randrange(3)))
    return {"default": draw.choice(["allow", "allow", *DECISIONS]), "rules": [*rules], "limits": [*limits]}


@quickly
@given(RANDOM)
def test_limits_and_history_agree_with_the_reference(draw):
    data = counting_policy(draw)
    ours, theirs = Sequence(policy_from_dict(data)), reference.Gate(data)
    for _ in range(40):
        ours.now = theirs.now = ours.now + draw.choice([0, 0, 0, 1, 1, 4, 5, 55, 900])
        agent, session, tool = (draw.choice(each) for each in ("pppq", [*"ssssssst", None], "ab"))
        args = {
            "x": draw.choice([1, 1, 1.0, "1", "k", "K", None]),
            "y": draw.choice([0, 0.1, 0.2, 0.3, 1, 1, 2, "1", -1, None]),
        }
        outcome, approved = draw.choice(["ok", "ok", "error"]), draw.choice([None, True, False])
        call = Call(tool, args, session=session)
        verdict = ours.make(call, actor=Actor(agent), outcome=outcome, approved=approved).verdict
        assert verdict.decision == theirs.make(agent, session, tool, args, outcome, approved)


VALIDATOR = Draft202012Validator(json_schema())


@settings(quickly, max_examples=30)
@given(RANDOM)
def test_the_schema_accepts_what_the_loader_accepts(draw):
    VALIDATOR.validate(policy(draw, 4))
    VALIDATOR.validate(counting_policy(draw))


def test_the_schema_is_valid_and_catches_misspellings():
    Draft202012Validator.check_schema(json_schema())
    VALIDATOR.validate({"name": "p", "rules": [{"not_": [{"field": "name", "op": "in", "value": ["a"]}]}]})
    VALIDATOR.validate({"rules": [{"id": "a", "decision": "deny", "when": {"risk": {"gte": "high"}}}]})
    for mistake in ({"whne": {}}, {"when": {"arg.a": 1}}, {"when": {"not": {"args.a": {"gt": "1"}}}}):
        assert not VALIDATOR.is_valid({"rules": [{"id": "a", "decision": "deny", **mistake}]})


@quickly
@given(RANDOM)
def test_a_damaged_file_loads_or_is_refused_and_nothing_else(draw):
    text = draw.choice([*starters().values(), json.dumps(policy(draw, 3), indent=1)])
    words = re.split(r"(\W)", text)
    for _ in range(draw.randint(1, 3)):
        words[draw.randrange(len(words))] = draw.choice(
            ["", "[]", "{}", "1", "~", "*", "&a", "'", "\t", "\n", ": ", "\\ud800", "!"]
        )
    with suppress(PolicyError):
        assert "could not be judged" not in judge(load_policy("".join(words))).reason
