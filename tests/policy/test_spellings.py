"""A rule that restricts meets every spelling that may name its thing. An allow takes only those that do."""

import os
import unicodedata

import pytest
from hypothesis import given

from custos.call import Call
from custos.links import machine_context
from custos.policy import explain, policy_from_dict
from custos.policy.deciding import follow_rules
from custos.policy.spellings import UNKNOWN_MACHINE, ordinary_lines, readings_of
from tests.policy.helpers import AGENT, judge, one_rule
from tests.policy.test_against_reference import RANDOM, quickly

HERE = {"cwd": "/srv/app", "home": "/home/kim"}
LINKED = HERE | {"links": {"/srv/app/out": "/etc", "/srv/app/in": "/srv/app/src", "/tmp": "/private/tmp"}}
SURE, MAY, NO = "surely", "may", "no"
DECOMPOSED = unicodedata.normalize("NFD", "/srv/café/a")

CASES = [
    ("/data/prod", "/data/prod/", None, MAY),
    ("/data/prod/", "/data/prod", None, MAY),
    ("/data/prod", "/data/prod2", None, NO),
    ("/data/prod", "prod", None, MAY),
    ("/data/prod", "test", None, NO),
    ({"in": ["/a", "b", 1]}, "/A", None, MAY),
    ({"in": ["/a", "b", 1]}, "b", None, SURE),
    ({"eq": "/a/*"}, "/a/b", None, NO),
    ("data/prod", "data/prod/", None, MAY),
    ({"prefix": "/srv/secrets/"}, "secrets/k", None, MAY),
    ({"prefix": "/srv/secrets/"}, "/srv/secrets", None, MAY),
    ({"prefix": "/srv/secrets/"}, "secrets/k", HERE, NO),
    ({"prefix": "/srv/secrets/"}, "../secrets/k", HERE, SURE),
    ({"prefix": "/srv/secrets/"}, "file:///srv/s%65crets/k", None, MAY),
    ({"prefix": "/srv/secrets/"}, "FILE://localhost/srv/secrets/k", HERE, MAY),
    ({"prefix": "/srv/secrets/"}, "https://example.com/a", None, NO),
    ({"prefix": "file:///srv/secrets/"}, "/srv/secrets/k", None, MAY),
    ({"prefix": "~/diary/"}, "/home/kim/diary/a", None, MAY),
    ({"prefix": "~/diary/"}, "~/notes/a", None, NO),
    ({"prefix": "~/diary/"}, "/home/kim/diary/a", HERE, SURE),
    ({"prefix": "~/diary/"}, "/mnt/diary/a", HERE, NO),
    ({"under": "/home/kim/diary"}, "~/diary/a", HERE, SURE),
    ({"under": "/srv/app"}, "src/a", HERE, SURE),
    ({"under": "."}, "/srv/app/a", HERE, SURE),
    ({"under": "."}, "/srv/other", HERE, NO),
    ({"under": "secrets"}, "k", {"cwd": "/srv/secrets"}, MAY),
    ({"under": "/srv/vault"}, "/srv/Vault/a", None, MAY),
    ({"under": "/srv/café"}, DECOMPOSED, None, MAY),
    ({"prefix": "C:/keys/"}, "c:\\Keys\\a", None, MAY),
    ("/srv/*.pem", "a.PEM", None, MAY),
    ("/srv/*.pem", "a.txt", None, NO),
    ("*/.ssh/*", ".ssh/id", None, MAY),
    ({"suffix": ".pem"}, "/srv/key.PEM", None, MAY),
    ({"suffix": ".pem"}, "/srv/key.pem/.", None, MAY),
    ({"contains": "/.ssh/"}, "/home/kim/.ssh", None, MAY),
    ({"contains": "/a/b"}, "/a/./b", None, MAY),
    ({"regex": "^/srv/secrets/"}, "/srv//Secrets/k", None, MAY),
    ({"regex": r"\.env$"}, "./.ENV", None, MAY),
    ({"regex": "^/srv/app/"}, "src/a", HERE, MAY),
    # Links
    ({"under": "/srv/app"}, "out/passwd", LINKED, MAY),
    ({"under": "/etc"}, "/srv/app/out/passwd", LINKED, MAY),
    ({"under": "/srv/app"}, "in/a", LINKED, SURE),
    ({"under": "/srv/app"}, "/srv/app/out/../a", LINKED, MAY),
    ({"under": "/tmp/w"}, "/tmp/w/a", LINKED, SURE),
    ({"under": "/tmp/w"}, "/private/tmp/w/a", LINKED, SURE),
    ("/srv/app/*", "/srv/app/out/passwd", LINKED, MAY),
    ({"contains": "/etc/"}, "out/passwd", LINKED, MAY),
    ({"suffix": ".md"}, "a.md", HERE | {"links": {"/srv/app/a.md": "/etc/passwd"}}, MAY),
    # URLs
    ({"under": "https://a.example/admin"}, "https://A.example./admin/x", None, MAY),
    ({"under": "https://a.example/admin"}, "HTTPS://me@a.example:443/%61dmin", None, MAY),
    ({"under": "https://a.example/admin"}, "https://a.example:8443/admin", None, NO),
    ({"under": "https://a.example/admin"}, "https://a.example/open", None, NO),
    ({"under": "https://a.example/v1"}, "https://a.example/v1/..%2fadmin", None, MAY),
    ("https://a.example/admin", "https://a.example/admin/?a=1#b", None, MAY),
    ({"prefix": "https://a.example/x/"}, "a.example/x/y", None, MAY),
    ({"prefix": "https://a.example"}, "https://a.example@b.example/", None, MAY),
    ({"prefix": "https://a.example/s?q="}, "https://a.example/s?q=1", None, SURE),
    ({"prefix": "https://"}, "https://a.example", None, SURE),
    ({"prefix": "http://"}, "https://a.example", None, NO),
    ("https://*.a.example/*", "https://b.example/.a.example/", None, MAY),
    ("https://*.a.example/*", "https://b.a.example/c?d", None, SURE),
    ("https://a.example:*/*", "https://a.example:443/c", None, SURE),
    ("*://a.example/*", "ws://a.example/", None, SURE),
    ({"contains": "b.example"}, "https://B.example/", None, MAY),
    ({"host": "192.168.*.*"}, "http://192.168.b.example/", None, NO),
    ({"host": "10.*"}, "http://10.0.0.7/", None, SURE),
    # Addresses
    ("*@example.com", "b@example.com", None, SURE),
    ("*@example.com", "a@example.net, b@example.com", None, MAY),
    ({"suffix": "@example.com"}, "a@example.net;b@example.com", None, MAY),
    ("*@example.com", "b@example.com, a@example.net", None, MAY),
    ("*@example.com", "B <b@EXAMPLE.com.>", None, MAY),
    ("boss@example.com", "mailto:Boss+x@example.com", None, MAY),
    ("boss@example.com", "a@example.com", None, NO),
    ({"regex": r"@example\.com$"}, "b@Example.com, a@example.net", None, MAY),
    # Nothing else is folded.
    ("prod", "Prod", HERE, NO),
    ("feature/*", "Feature/a", HERE, NO),
    ({"contains": "drop"}, "DROP a", HERE, NO),
    ({"prefix": "/"}, "src/a", HERE, NO),
    ({"contains": "/srv/"}, "some words", HERE, NO),
]


def decisions(when, args, context):
    """What an allow, a denial, a hold and an allow of the opposite answer."""
    policies = (
        one_rule(when, "allow"),
        one_rule(when, "deny", "allow"),
        one_rule(when, "needs_approval", "allow"),
        one_rule({"not": when}, "allow"),
    )
    verdicts = [judge(policy, args=args, context=context) for policy in policies]
    assert not any("could not be judged" in verdict.reason for verdict in verdicts)
    return [verdict.decision for verdict in verdicts]


@pytest.mark.parametrize(("condition", "value", "context", "expected"), CASES)
def test_a_spelling_is_judged_by_what_it_may_name(condition, value, context, expected):
    right = {
        SURE: ["allow", "deny", "needs_approval", "deny"],
        MAY: ["deny", "deny", "needs_approval", "deny"],
        NO: ["deny", "allow", "allow", "allow"],
    }[expected]
    assert decisions({"args.v": condition}, {"v": value}, context) == right
    assert decisions({"args.v": {"some": condition}}, {"v": [value]}, context) == right


@pytest.mark.parametrize("condition", [{"not_in": ["/data/prod"]}, {"ne": "/data/prod"}])
def test_an_allow_of_everything_else_is_not_passed(condition):
    policy = one_rule({"args.v": condition}, "allow")
    assert [judge(policy, args={"v": v}).decision for v in ("/data/prod/", "/data/test")] == ["deny", "allow"]


@pytest.mark.parametrize(
    ("condition", "value", "denied"),
    [(".env", ".ENV", True), ("*.pem", "KEY.PEM", True), ({"regex": "[^a-z.]"}, "a.txt", False)],
)
def test_an_argument_named_for_a_file_is_a_path(condition, value, denied):
    policy = one_rule({"args.fileName": condition}, "deny", "allow")
    assert (judge(policy, args={"fileName": value}, context=HERE).decision == "deny") == denied


HOLD = {"decision": "needs_approval"}
BY_OPS = HOLD | {"approval": {"group": "ops"}}


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (HOLD, {"decision": "deny"}, ("deny", "later")),
        (HOLD, {"decision": "allow"}, ("needs_approval", "first")),
        (HOLD, BY_OPS, ("needs_approval", "later")),
        (BY_OPS, HOLD, ("needs_approval", "first")),
        (BY_OPS, HOLD | {"approval": {"group": "audit"}}, ("deny", "first")),
        ({"decision": "redirect", "to": "other"}, {"decision": "deny"}, ("deny", "first")),
    ],
)
def test_a_wider_match_never_loosens_the_verdict(first, later, expected):
    rules = [
        {"id": "first", "when": {"tool": "t", "args.v": "/data/prod"}, **first},
        {"id": "later", **later},
    ]
    found = explain(policy_from_dict({"rules": rules}), Call("t", {"v": "/data/Prod"}), actor=AGENT)
    assert (found.verdict.decision, found.verdict.rule) == expected
    assert found.steps[-1].rule == expected[1]


@quickly
@given(RANDOM)
def test_the_index_finds_every_rule_that_a_spelling_reaches(draw):
    screenable = [case for case in CASES if not {"under", "host"} & set(case[0])]
    chosen = draw.sample(screenable, 14)
    rules = [
        {"id": str(number), "when": {"args.v": case[0]}, "decision": draw.choice(["allow", "needs_approval"])}
        for number, case in enumerate(chosen)
    ]
    policy = policy_from_dict({"rules": rules})
    for _, value, context, _ in chosen + draw.sample(CASES, 6):
        call = Call("t", {"v": value}, context=context)
        facts = follow_rules(policy, call, AGENT, policy.index.candidates, "clean")[1]
        listed = {candidate[0] for candidate in policy.index.candidates(policy.index.plan("t"), facts)}
        assert {
            rule.position for rule in policy.index.compiled if rule.whole[1](facts) is not False
        } <= listed


def test_a_real_link_does_not_lead_out_of_the_folder(tmp_path):
    folder = tmp_path / "notes"
    (folder / "sub").mkdir(parents=True)
    for link, target in {"out": tmp_path, "in": folder / "sub", "dangling": tmp_path / "new"}.items():
        os.symlink(target, folder / link)
    os.symlink(folder, tmp_path / "alias")

    def decision(path, allowed=folder):
        policy, args = (
            one_rule({"args.paths": {"every": {"under": str(allowed)}}}, "allow"),
            {"paths": [path]},
        )
        return judge(policy, args=args, context=machine_context(args, cwd=str(allowed))).decision

    assert [decision(path) for path in ("a", "in/a", f"{folder}/in/../a")] == ["allow"] * 3
    assert [decision(path) for path in ("out/a", "dangling", "out/../a", "none/../out/a")] == ["deny"] * 4
    assert decision("./" * 9000 + "out/a") == "deny"
    assert [decision(path, tmp_path / "alias") for path in ("a", "out/a")] == ["allow", "deny"]
    assert machine_context({"text": ["\0", "\ud800", "a" * 4000]}, cwd="/").keys() == {"cwd", "home"}


@pytest.mark.parametrize("paths", ["/srv/Vault/a", ["/a", "/srv/vault/"]])
def test_cascades_contains_meets_other_spellings_too(paths):
    rule = {"not_": {"field": "arguments.v", "op": "contains", "value": "/srv/vault"}}
    policy = policy_from_dict({"name": "p", "rules": [rule]})
    assert [judge(policy, args={"v": value}).decision for value in (paths, ["/a"])] == ["deny", "allow"]


@pytest.mark.parametrize("value", ["/srv/a/b.csv", "/srv/Team/B.CSV", "/1/2", "/a"])
def test_the_prefilters_short_way_has_all_of_an_ordinary_paths_readings(value):
    found = readings_of(value, UNKNOWN_MACHINE)
    assert set(ordinary_lines(value).splitlines()) == {*found.tidied, *found.folded, *found.names}
