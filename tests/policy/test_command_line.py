import json
import subprocess
import sys

import pytest

from custos.cli.main import main

POLICY = """
rules:
  - {id: large, when: {tool: pay, args.n: {gt: 100}}, decision: needs_approval}
  - {id: rest, when: {tool: pay}, decision: allow}
tests:
  - {call: {tool: pay}, expect: allow}
"""


@pytest.fixture
def custos(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.yaml").write_text(POLICY)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["custos", *words])
        return main(), "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    "calls",
    [
        {"tool": "pay", "args": {"n": 500}},
        {"tool": "pay", "args": {"n": 500}, "risk": 3, "server": {"id": "bank"}, "vouched": None},
        [{"id": 1, "name": "pay", "arguments": {"n": 500}, "confidence": 0.9}],
        [{"id": "c", "type": "function", "function": {"name": "pay", "arguments": '{"n": 500}'}}],
        {"role": "assistant", "tool_calls": [{"function": {"name": "pay", "arguments": '{"n": 500}'}}]},
        [{"type": "function_call", "call_id": "c", "name": "pay", "arguments": '{"n": 500}'}],
        [{"type": "tool_use", "id": "c", "name": "pay", "input": {"n": 500}}],
    ],
)
def test_check_reads_each_shape_of_call(custos, tmp_path, calls):
    (tmp_path / "calls.json").write_text(json.dumps(calls, indent="\t"), encoding="utf-8-sig")
    for given in (json.dumps(calls), "@calls.json"):
        code, output = custos("check", "--policy", "p.yaml", "--tool-calls", given, "--json")
        assert (code, [(e["decision"], e["rule"]) for e in json.loads(output)]) == (
            0,
            [("needs_approval", "large")],
        )


@pytest.mark.parametrize(
    "given, said",
    [
        ("[{", "invalid JSON"), ("3", "expected a tool call"), ("[{}]", "call 1: expected `tool`"),
        ('{"tool": "pay", "arguments": {}}', "unknown field `arguments`"), ("@absent.json", "absent.json"),
        ('{"name": "pay", "arguments": "[1]"}', "Expected `object`"), ("p.yaml", "write @p.yaml"),
    ],
)  # fmt: skip
def test_check_refuses_bad_calls(custos, given, said):
    code, output = custos("check", "--policy", "p.yaml", "--tool-calls", given)
    assert code == 2 and said in output


def test_a_message_that_calls_no_tool_has_no_entries(custos):
    message = '{"role": "assistant", "content": "Done.", "tool_calls": null}'
    assert custos("check", "--policy", "p.yaml", "--tool-calls", message, "--json") == (0, "[]\n")


def test_a_policys_tests_spell_a_call_as_the_api_does(custos, tmp_path):
    (tmp_path / "p.yaml").write_text(
        "default: allow\ntests: [{call: {tool: t, risk: 4, server: {id: bank}}, expect: needs_approval}]"
    )
    assert custos("policy", "test", "p.yaml") == (0, "p.yaml: 1 passed, 0 failed\n")


def test_the_table_explains_and_keeps_control_characters_out_of_the_terminal(custos):
    code, output = custos(
        "check", "--policy", "p.yaml", "--tool-calls", '[{"tool": "pay"}, {"tool": "\\u001b[2J"}]'
    )
    assert code == 0 and "large (no match): args.n is missing" in output
    assert "⟨U+001B⟩[2J" in output and "\x1b" not in output


def test_check_marks_what_a_cascade_policy_selects(custos, tmp_path):
    (tmp_path / "c.yaml").write_text("name: c\ntop_k: 1\nrules: [{field: name, op: ne, value: rm}]")
    calls = json.dumps([{"name": n, "confidence": c} for n, c in (("rm", 1), ("a", 0.2), ("b", 0.8))])
    entries = json.loads(custos("check", "--policy", "c.yaml", "--tool-calls", calls, "--json")[1])
    assert [(e["decision"], e["selected"]) for e in entries] == [
        ("deny", False),
        ("allow", False),
        ("allow", True),
    ]


def test_lint_fails_on_errors_and_only_warns_of_the_rest(custos, tmp_path):
    (tmp_path / "bad.yaml").write_text("defualt: allow")
    (tmp_path / "dead.yaml").write_text("rules: [{id: a, decision: deny}, {id: b, decision: allow}]")
    assert custos("policy", "lint", "p.yaml")[0] == 0
    assert custos("policy", "lint", "bad.yaml") == (
        1,
        "bad.yaml:1:1: error: unknown key `defualt`\n  hint: did you mean `default`?\n",
    )
    code, output = custos("policy", "lint", "dead.yaml", "--json")
    assert (code, json.loads(output)[0]["severity"]) == (0, "warning")
    assert custos("policy", "lint", "dead.yaml", "--strict")[0] == 1
    assert custos("policy", "lint", "absent.yaml")[0] == 2


def test_test_fails_when_a_test_does(custos, tmp_path):
    assert custos("policy", "test", "p.yaml") == (0, "p.yaml: 1 passed, 0 failed\n")
    (tmp_path / "p.yaml").write_text(
        POLICY + "  - {name: big, call: {tool: pay, args: {n: 500}}, expect: allow}"
    )
    code, output = custos("policy", "test", "p.yaml")
    assert code == 1 and "p.yaml:7: FAILED big: expected allow, got needs_approval from rule large" in output


def test_a_printed_starter_passes_its_tests(custos, tmp_path):
    assert "coding-agent\n" in custos("policy", "starter")[1]
    (tmp_path / "p.yaml").write_text(custos("policy", "starter", "coding-agent")[1])
    assert custos("policy", "test", "p.yaml")[0] == 0
    assert json.loads(custos("policy", "schema")[1])["title"] == "Custos policy"


def test_parsers_that_a_policy_does_not_need_are_not_imported():
    script = """
import sys
from custos.call import Actor, Call
from custos.policy import decide, load_policy
policy = load_policy('{"rules": [{"id": "a", "when": {"tool": "a*"}, "decision": "allow"}]}')
verdict = decide(policy, Call("ab"), actor=Actor("x"))
print(verdict.decision, *{"yaml", "re2", "httpx", "django"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "allow\n"


def test_check_lists_few_misses_unless_asked_and_explains_each_call_by_itself(custos, tmp_path):
    rules = [{"id": f"r{n}", "when": {"tool": f"t{n}", "args.n": 1}, "decision": "allow"} for n in range(9)]
    (tmp_path / "many.json").write_text(json.dumps({"id": "many", "rules": rules}))
    calls = json.dumps([{"tool": "t8"}, {"tool": "t8", "args": {"n": 2}}])
    words = ("check", "--policy", "many.json", "--tool-calls", calls)
    entries = json.loads(custos(*words, "--json")[1])
    assert [[step["rule"] for step in entry["steps"]] for entry in entries] == [
        ["r0", "r1", "r2", "r3", "r8", ""]
    ] * 2
    assert [entry["steps_left_out"] for entry in entries] == [4, 4]
    assert [entry["steps"][4]["detail"] for entry in entries] == [
        "args.n is missing",
        "it needs that args.n is 1",
    ]
    assert "4 more did not match" in custos(*words)[1]
    others = json.dumps([{"tool": "t7", "args": {"n": 1}}, {"tool": "unknown"}])
    entries = json.loads(custos(*words[:-1], others, "--json")[1])
    assert [(entry["rule"], entry["steps_left_out"]) for entry in entries] == [("r7", 2), ("", 4)]
    assert [len(entry["steps"]) for entry in json.loads(custos(*words, "--json", "--all")[1])] == [10, 10]
