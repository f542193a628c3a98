"""Generated policies and calls. Hypothesis draws the seed and the size, as drawing each value is slow."""

import json
import re
from contextlib import suppress
from unittest.mock import patch

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from custos.call import DECISIONS, Call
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

    return draw.choice(TOOLS), {"x": value(TEXTS), "y": value(NUMBERS)}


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


VALIDATOR = Draft202012Validator(json_schema())


@settings(quickly, max_examples=30)
@given(RANDOM)
def test_the_schema_accepts_what_the_loader_accepts(draw):
    VALIDATOR.validate(policy(draw, 4))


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
