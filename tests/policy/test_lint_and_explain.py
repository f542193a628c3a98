import pytest

from custos.call import Call
from custos.policy import decide_without_args, describe, explain, lint, load_policy, run_tests, starters
from tests.policy.helpers import AGENT


def two_rules(first, second, decisions=("allow", "deny")):
    rules = zip("ab", (first, second), decisions, strict=True)
    return load_policy("rules:" + "".join(f"\n- {{id: {n}, when: {w}, decision: {d}}}" for n, w, d in rules))


@pytest.mark.parametrize(
    "wide, narrow",
    [
        ("{}", "{tool: a}"),
        ("{tool: 'fs.*'}", "{tool: [fs.read, 'fs.del*'], args.a: 1}"),
        ("{args.n: {gt: 10}}", "{args.n: {gte: 100}}"),
        ("{args.p: {under: /a}}", "{args.p: {under: /a/b}}"),
        ("{args.u: {host: '*.example.com'}}", "{args.u: {host: a.example.com}}"),
        ("{any_of: [{tool: a}, {tool: b}]}", "{tool: b}"),
    ],
)
def test_a_rule_behind_a_wider_one_is_unreachable(wide, narrow):
    [warning] = lint(two_rules(wide, narrow))
    assert (warning.line, warning.message) == (3, "rule `b` is unreachable: rule `a` always matches first")
    assert lint(two_rules(narrow, wide)) == []


def test_a_command_that_is_allowed_alone_may_still_be_denied_in_company():
    when = "{args.c: {command: git status}}"
    assert lint(two_rules(when, when)) == []
    assert len(lint(two_rules(when, when, ("deny", "allow")))) == 1


@pytest.mark.parametrize(
    "source, said",
    [
        ("rules: [{id: a, when: {args.n: {gt: 5, lt: 3}}, decision: deny}]", "can never all hold"),
        ("rules: [{id: a, when: {all_of: [{tool: a}, {tool: b}]}, decision: deny}]", "can never all hold"),
        ("rules: [{id: a, when: {tool: {in: ['rm*']}}, decision: deny}]", "compares literally"),
        ("rules: [{id: a, when: {args.command: {prefix: git}}, decision: allow}]", "`command` operator"),
        (
            "rules: [{id: a, when: {args.u: {prefix: 'https://example.com'}}, decision: allow}]",
            "`host` operator",
        ),
        ("rules: [{id: a, when: {args.p: {prefix: /app}}, decision: allow}]", "/app-other"),
        ("rules: [{id: a, when: {tool: 'rm, mv'}, decision: deny}]", "as a list"),
        ("tools: {'a*': {risk: low}, ab: {risk: high}}", "never used"),
        ("approval: {escalate: {after: 1h, group: g}}", "never escalates"),
        ("approval: {quorum: 2, remember: true}", "no grant overrides"),
    ],
)
def test_likely_mistakes_are_warned_of(source, said):
    [warning] = lint(load_policy(source))
    assert said in str(warning)


@pytest.mark.parametrize("name", ["coding-agent", "office-assistant", "read-only-filesystem"])
def test_a_starter_is_clean_and_passes_its_tests(name):
    policy = load_policy(starters()[name])
    assert (policy.id, lint(policy)) == (name, [])
    assert {result.message for result in run_tests(policy)} == {""}


def test_a_failing_test_says_what_happened_even_in_shadow_mode():
    tests = "tests:\n- {call: {tool: a}, expect: deny}\n- {call: {tool: a}, expect: deny, rule: r}"
    first, second = run_tests(load_policy("mode: shadow\n" + tests))
    assert (first.passed, second.passed, second.line) == (True, False, 4)
    assert second.message.startswith("expected deny from rule r, got deny from the default")


POLICY = load_policy("""
tools:
  mail: {risk: high, targets: [to]}
  ping: {risk: none, max_calls_per_min: 1}
rules:
  - {id: old, when: {tool: post}, decision: redirect, to: mail}
  - {id: small, when: {tool: pay, args.n: {lt: 10}}, decision: allow}
  - {id: urgent, when: {tool: pay, args.urgent: true}, decision: deny}
  - {id: known, when: {tool: [mail, pay, 'pin*'], not: {actor: guest}}, decision: allow}
""")


def test_an_explanation_says_why_earlier_rules_did_not_decide():
    steps = explain(POLICY, Call("pay", {"n": "hunter2"}), actor=AGENT, taint="low").steps
    assert [(step.rule, step.outcome, step.detail) for step in steps] == [
        ("old", "no_match", 'it needs that tool is "post"'),
        ("small", "skipped", "args.n: expected a number"),
        ("urgent", "no_match", "args.urgent is missing"),
        ("known", "matched", 'tool matches "mail", "pay" or "pin*" and not (actor is "guest")'),
        ("", "tightened", "the session has read untrusted content (taint low), and the call's risk is high"),
    ]
    assert explain(POLICY, Call("post"), actor=AGENT).steps[0].detail == "calls mail instead"
    assert describe(POLICY.rules[1]) == 'tool is "pay" and args.n is less than 10'


@pytest.mark.parametrize(
    "tool, taint, decision",
    [
        ("post", "clean", "allow"), ("other", "clean", "deny"), ("mail", "high", "deny"),
        ("pay", "clean", None), ("mail", "low", None), ("ping", "clean", None),
    ],
)  # fmt: skip
def test_without_arguments_a_verdict_is_given_only_where_they_do_not_matter(tool, taint, decision):
    verdict = decide_without_args(POLICY, tool=tool, actor=AGENT, taint=taint)
    assert (verdict and verdict.decision) == decision


@pytest.mark.parametrize(("upper", "warns"), [("gt: 1000", True), ("gte: 1001", False)])
def test_lint_finds_a_rule_that_several_cover_between_them(upper, warns):
    policy = load_policy(f"""
        rules:
          - {{id: small, when: {{tool: pay, args.n: {{gt: 0, lte: 1000}}}}, decision: allow}}
          - {{id: large, when: {{tool: pay, args.n: {{{upper}}}}}, decision: deny}}
          - {{id: wires, when: {{tool: wire}}, decision: deny}}
          - {{id: late, when: {{tool: [pay, wire], args.n: {{gt: 500}}}}, decision: needs_approval}}
    """)
    message = "rule `late` is unreachable: rule `small` or `large` or `wires` always matches first"
    assert [problem.message for problem in lint(policy)] == [message] * warns
