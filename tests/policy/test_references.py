"""Operands that come from the call."""

import pytest

from custos.call import Actor, Call, User
from custos.policy import PolicyError, compiling, decide, describe, lint, load_policy, load_snapshot
from custos.policy.linting import references_warning
from custos.policy.policy import possible_hashes
from custos.protocol.canonical import canonical, sha256


def truth(condition, args, context=None, user=None):
    """True, False, or None for unjudgeable, as an allow rule and then a deny rule see it."""
    call = Call("t", args, context=context, user=user)

    def verdict(decision, default):
        text = f"default: {default}\nrules: [{{id: r, when: {condition}, decision: {decision}}}]"
        return decide(load_policy(text), call, actor=Actor("agent"))

    if verdict("allow", "deny").decision == "allow":
        return True
    return None if verdict("deny", "allow").decision == "deny" else False


@pytest.mark.parametrize(
    ("test", "value", "referred", "expected"),
    [
        ("{eq: $context.r}", "c-1", "c-1", True),
        ("{eq: $context.r}", "$context.r", "c-1", False),
        ("{eq: $context.r}", 7, "7", None),
        ("{eq: $context.r}", "x", None, None),
        ("{ne: $context.r}", "x", "y", True),
        ("{ne: $context.r}", "x", None, None),
        ("{lte: $context.r}", 5, 5.5, True),
        ("{gt: $context.r}", 5, 5, False),
        ("{gt: $context.r}", 5, "4", None),
        ("{gt: $context.r}", 5, True, None),
        ("{in: $context.r}", "a", ["a", "b"], True),
        ("{in: $context.r}", "a", "abc", None),
        ("{not_in: $context.r}", "a", ["b"], True),
        ("{in: [x, $context.r]}", "a", "a", True),
        ("{eq: {id: $context.r}}", {"id": 1}, 1, True),
        ("{prefix: $context.r}", "abc", "ab", True),
        ("{prefix: $context.r}", "abc", "", None),
        ("{suffix: $context.r}", "abc", "bc", True),
        ("{contains: $context.r}", "abc", "b", True),
        ("{type: $context.r}", 1, "integer", True),
        ("{exists: $context.r}", None, False, True),
        ("{exists: $context.r}", 1, False, False),
        ("{exists: $context.r}", None, None, None),
        ("{under: $context.r}", "/w/a", "/w", True),
        ("{host: $context.r}", "https://EXAMPLE.com/a", "example.com", True),
        ("{command: $context.r}", "ls  -l", "ls -l", True),
        ("{every: {eq: $context.r}}", ["a", "a"], "a", True),
        ("{some: {under: $context.r}}", ["/x", "/w/a"], "/w", True),
        ("$context.r", "a", "a", True),
        ("[b*, $context.r]", "bc", "a", True),
        # The value is never a pattern.
        ("$context.r", "abc", "*", False),
        ("$context.r", "*", "*", True),
        ("[b*, $context.r]", "abc", "*", None),
        ("{regex: $context.r}", "abc", ".*", False),
        ("{regex: $context.r}", "a.*(", ".*(", True),
        ("{host: $context.r}", "https://example.com/", "*", None),
        ("{command: $context.r}", "rm x", "*", None),
        ("{under: $context.r}", "/w/a/b", "/w/*", False),
        # Another spelling restricts, and does not permit.
        ("{eq: $context.r}", "/w/Secret/", "/w/secret", None),
        ("{eq: $context.r}", "a", "a" * 70_000, None),
        ("{eq: $HOME}", "$HOME", None, True),
        ("{contains: $argsx}", "$argsx", None, True),
    ],
    ids=lambda value: str(value)[:24],
)
def test_any_operator_takes_a_reference(test, value, referred, expected):
    assert truth(f"{{args.v: {test}}}", {"v": value}, {"r": referred}) is expected


def test_rules_compare_with_the_user():
    ada = User("ada", ("ops",))
    assert truth("{args.customer: {eq: $user.id}}", {"customer": "ada"}, user=ada) is True
    assert truth("{args.customer: {eq: $user.id}}", {"customer": "ada"}) is None
    assert truth("{user.groups: $args.team}", {"team": "ops"}, user=ada) is True
    assert truth("{args.team: {in: $user.groups}}", {"team": "hr"}, user=ada) is False
    assert truth("{user.verified: true}", {}, user=ada) is False
    assert truth("{user.verified: false}", {}) is True
    assert truth("{tool: {eq: $args.name}}", {"name": "t"}) is True


def test_a_misspelt_reference_is_refused_or_warned_of():
    with pytest.raises(PolicyError, match=r"unknown path `user\.name`"):
        load_policy("rules: [{id: r, when: {args.a: {eq: $user.name}}, decision: allow}]")
    policy = load_policy("rules: [{id: r, when: {args.a: {eq: $contxt.a}}, decision: allow}]")
    assert [problem.hint for problem in lint(policy)] == ["a reference would start with `$context.`"]


OWN = b"id: p\nrules: [{id: r, when: {args.a: {eq: $context.a}}, decision: allow}]"


def stored_by_the_release(*files):
    """Return the hash and the snapshot that 084185d kept for a policy of these files."""
    hashes = [*map(sha256, files)]
    kept = {f"{digest[7:]}.yaml": data for digest, data in zip(hashes, files, strict=True)}
    if len(files) == 1:
        return hashes[0], kept
    return sha256(canonical(hashes)), kept | {f"{sha256(canonical(hashes))[7:]}.json": canonical(hashes)}


@pytest.mark.parametrize("files", [(OWN,), (b"id: p\nrules: [{'@import': own}]", OWN)])
def test_a_version_stored_earlier_keeps_its_meaning_until_it_is_published_again(files):
    old_hash, kept = stored_by_the_release(*files)
    old, new = load_snapshot(old_hash, kept.get), load_policy(files[0], resolve=lambda _: OWN)
    again = load_snapshot(new.hash, (kept | new.snapshot()).get)

    def allows(policy, value):
        call = Call("t", {"a": value}, context={"a": "x"})
        return decide(policy, call, actor=Actor("agent")).decision == "allow"

    assert [(allows(each, "$context.a"), allows(each, "x")) for each in (old, new, again)] == [
        (True, False),
        (False, True),
        (False, True),
    ]
    assert (old.hash, new.hash) == possible_hashes(files)
    assert "`$context.a` as plain text" in references_warning(old)
    assert not references_warning(again)
    assert describe(new.rules[0]) == "args.a equals the value in context.a"


def test_a_policy_whose_meaning_is_the_same_keeps_its_hash():
    text = b"rules: [{id: r, when: {args.p: {under: $context.workspace}, args.q: $HOME}, decision: allow}]"
    assert load_policy(text).hash == sha256(text)


def test_an_operand_is_compiled_once_for_a_call_and_not_kept_for_the_next(monkeypatch):
    read, operands = compiling._as_literal, []
    monkeypatch.setattr(compiling, "_as_literal", lambda *given: operands.append(given[1]) or read(*given))
    policy = load_policy(
        "default: allow\nrules: [{id: r, when: {args.to: {some: {in: $args.barred}}}, decision: deny}]"
    )
    for barred, decision in (["x"], "allow"), (["x", "c"], "deny"):
        assert (
            decide(policy, Call("t", {"to": [*"abc"], "barred": barred}), actor=Actor("a")).decision
            == decision
        )
    assert operands == [["x"], ["x", "c"]]
