import hashlib
import json

import pytest

from custos.policy import MAX_POLICY_BYTES, PolicyError, load_policy, policy_from_dict
from tests.policy.helpers import judge, problems


def rule(text):
    return f"version: 1\nrules:\n  - id: r\n    decision: deny\n    {text}\n"


@pytest.mark.parametrize(
    "text, column, said",
    [
        ("whne: {tool: a}", 5, "unknown key `whne` (did you mean `when`?)"),
        ("decision: allow", 5, "duplicate key `decision`"),
        ("when:", 10, "`when`: expected a mapping, not null"),
        ("when: {arg.a: 1}", 12, "unknown path root `arg` (did you mean `args`?)"),
        ("when: {actor.name: a}", 12, "unknown path `actor.name`"),
        ("when: {'args.a[0]': 1}", 12, "brackets"),
        ("when: {args.a: {above: 1}}", 21, "unknown operator `above`"),
        ("when: {args.a: {gt: '5'}}", 25, "`gt`: expected a number, not a string"),
        ("when: {args.a: {in: a}}", 25, "expected a list"),
        ("when: {args.a: {in: [a, ~]}}", 29, "not null"),
        ("when: {args.a: {exists: no}}", 29, "true or false"),
        ("when: {args.a: null}", 20, "use `exists: false`"),
        ("when: {args.a: {}}", 20, "empty"),
        ("when: {any_of: []}", 20, "empty"),
        ("when: {not: [{tool: a}]}", 17, "expected a mapping"),
        ("when: {tool: 'a[bc]*'}", 18, "holds `[`"),
        ("when: {tool: *a}", 18, "put a glob in quotes"),
        ("when: {tool: {regex: '(?=a)'}}", 26, "bad regex"),
        ("when: {risk: hihg}", 18, "did you mean `high`?"),
        ("when: {args.a: {host: 'https://a.example'}}", 27, "not a host"),
        ("when: {args.a: {command: 'a && b'}}", 30, "not one simple command"),
        ("when: {args.a: {under: $HOME}}", 28, "`$` starts a path in the call"),
        ("when: {args.a: {gt: .inf}}", 25, "out of range"),
        ("when: !!python/object:a {}", 11, "tag"),
        ("<<: {when: {tool: a}}", 5, "merge key"),
        ("when: {tool: “rm”}", 18, "curly quote"),
        ("when: {tool: rm\xa0}", 18, "invisible space"),
        ("when:\xa0{tool: rm}", 5, "unknown key"),
        ("to: other", 5, "`to` has no effect"),
        ("approval: {timeout: 600}", 25, "30s, 10m or 2h"),
        ("approval: {quorum: 0}", 24, "from 1 to"),
        ("# note\u2028    when: {tool: a}", 11, "U+2028"),
    ],
)
def test_a_mistake_is_refused_with_its_line_column_and_a_hint(text, column, said):
    [problem] = problems(rule(text))
    assert (problem.line, problem.column) == (5, column)
    assert said in str(problem) and problem.hint


@pytest.mark.parametrize(
    "source, said",
    [
        ("", "expected a policy"),
        ("- a", "expected a policy"),
        ("version:\xa01\nid: a", "U+00A0 stands for a space"),
        ("```yaml\nid: a\n```", "Markdown fence"),
        ("version: 2", "expected 1"),
        ("default: redirect", "unknown value"),
        ("id: a\n---\nid: b", "second document"),
        ("rules:\n\t- id: a", "not tabs"),
        ("rules: [{id: a}]", "`decision` is missing"),
        ("rules: [{id: a, decision: redirect}]", "needs `to`"),
        ("rules: [{id: a, decision: transform, set: {tool: b}}]", "only arguments"),
        ("rules: [{id: a, decision: deny}, {id: a, decision: allow}]", "duplicate rule id `a`"),
        ("tests: [{call: {tool: a, risk: huge}, expect: deny}]", "risk"),
        ("id: größe".encode("cp1252"), "not UTF-8"),
        ("id: a".encode("utf-16"), "not UTF-8"),
        ('{"id": "\\ud83d\\ude00",\n"id": "b"}', "policy:2:1: duplicate key `id`"),
    ],
)
def test_a_broken_file_is_refused_naming_the_cause(source, said):
    assert said in str(problems(source)[0])


def test_all_mistakes_are_reported_together():
    assert [
        p.line for p in problems("defualt: deny\nrules:\n- {id: a, decision: x}\n- {id: 1, decision: deny}")
    ] == [1, 3, 4]


CLEAN = """\
id: 規則
rules:
  - id: größe😀
    when: {args.country: NO, args.day: 2025-01-31, args.time: 12:30, args.n: 1e3, args.on: on,
           args.zip: "010"}
    decision: allow
"""
ARGS = {"country": "NO", "day": "2025-01-31", "time": "12:30", "n": 1000, "on": "on", "zip": "010"}
AS_DATA = {
    "id": "規則",
    "rules": [{"id": "größe😀", "when": {f"args.{k}": v for k, v in ARGS.items()}, "decision": "allow"}],
}


@pytest.mark.parametrize(
    "source",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        f"%YAML 1.2\n---\n{CLEAN}---\n",
        json.dumps(AS_DATA, indent="\t"),
        "\ufeff" + json.dumps(AS_DATA, ensure_ascii=False),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(source):
    policy = load_policy(source.encode())
    assert (policy.id, judge(policy, args=ARGS).rule) == ("規則", "größe😀")
    assert policy.hash == "sha256:" + hashlib.sha256(source.encode()).hexdigest()


@pytest.mark.parametrize("character", ["\x7f", "\x80", "\x9f", "\ufffe", "\uffff"])
@pytest.mark.parametrize("mistake", ['"default": "alow"', '"rules": []'])
def test_a_mistake_has_its_line_beside_a_character_that_only_json_allows(character, mistake):
    rule = f'{{"id": "a", "decision": "deny", "reason": "{character}"}}'
    [problem] = problems(f'{{"id": "p", "rules": [{rule}],\n{mistake}}}')
    assert problem.line == 2


def test_a_mistake_in_json_has_its_line_too():
    [problem] = problems(json.dumps({"id": "😀", "rules": [{"id": "a", "decision": "alow"}]}, indent="\t"))
    assert (problem.line, problem.hint) == (6, "did you mean `allow`?")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500))


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    "source, said",
    [
        (LAUGHS, "aliases expand"),
        (TOWER, "nesting"),
        ("a: &a [*a]", "unknown alias"),
        ("a: " + "[" * 500_000, "nesting"),
        ('{"a":' * 100_000, "nesting"),
        ("#" * (MAX_POLICY_BYTES + 1), "larger than 1 MiB"),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_past_a_limit_is_refused(source, said):
    assert said in problems(source)[0].message


def test_a_dict_keeps_the_order_of_its_tools():
    policy = policy_from_dict({"tools": {"z": {"risk": "critical"}, "*": {"risk": "low"}}})
    assert judge(policy, "z").risk == "critical"
    with pytest.raises(PolicyError, match="not JSON"):
        policy_from_dict({"id": object()})
