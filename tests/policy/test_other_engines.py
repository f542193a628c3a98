import json
import socket

import pytest

from custos.call import Actor, Call
from custos.policy import decide, decide_without_args, load_policy, load_snapshot
from tests.policy.helpers import AGENT, judge, problems
from tests.support.opa import running_opa

CEDAR = """
tools: {wire: {risk: critical}}
approval: {group: finance}
cedar: |
  @id("anything") permit(principal == Actor::"agent", action, resource);
  @id("large") @decision("needs_approval") @reason("a large sum")
  permit(principal, action == Action::"pay", resource) when { context.args.n > 100 };
  @id("prod") forbid(principal, action, resource == Server::"prod");
  @id("unsure") forbid(principal, action, resource)
  when { context.args has score && context.args.score.lessThan(decimal("0.5")) };
"""


@pytest.mark.parametrize(
    "tool, args, fields, decision, rule",
    [
        ("pay", {"n": 5.0, "note": None, "big": 2**70, "tiny": 1e-9}, {}, "allow", "anything"),
        ("pay", {"n": 500}, {}, "needs_approval", "large"),
        ("read", {}, {"server": "prod"}, "deny", "prod"),
        ("read", {"score": 0.25}, {}, "deny", "unsure"),
        ("read", {}, {"actor": Actor("other")}, "deny", ""),
        ('a"\nb', {}, {}, "allow", "anything"),
        ("wire", {}, {}, "needs_approval", "anything"),
    ],
)
def test_cedar_decides_and_trust_still_tightens(tool, args, fields, decision, rule):
    verdict = judge(CEDAR, tool, args, **fields)
    assert (verdict.decision, verdict.rule) == (decision, rule)
    assert decision != "needs_approval" or verdict.approval.group == "finance"


@pytest.mark.parametrize(
    "args", [{}, {"n": "hunter2"}, {"n": 1, "a": {"__entity": {"type": "A", "id": "hunter2"}}}]
)
def test_any_cedar_error_denies_without_quoting_arguments(args):
    verdict = judge(CEDAR, "pay", args)
    assert verdict.decision == "deny" and "hunter2" not in verdict.reason


def test_an_engine_that_was_not_asked_denies_and_can_not_be_previewed():
    policy = load_policy(CEDAR)
    assert decide(policy, Call("read"), actor=AGENT).decision == "deny"
    assert decide_without_args(policy, tool="read", actor=AGENT) is None
    assert load_snapshot(policy.hash, policy.snapshot().get).engine == "cedar"


@pytest.mark.parametrize(
    "source, said",
    [
        ("cedar: permit(", "invalid Cedar"),
        (
            """cedar: '@decison("needs_approval") permit(principal, action, resource);'""",
            "unknown annotation",
        ),
        ("""cedar: 'forbid(principal == ?principal, action, resource);'""", "template"),
        ("cedar: ''\nrules: []", "can't have this too"),
        ("opa: {url: 'file:///a'}", "http or https"),
        ("opa: {url: 'http://a:b@127.0.0.1/'}", "CUSTOS_OPA_TOKEN"),
        ("opa: {url: 'http://127.0.0.1/'}\ndefault: allow", "denied"),
    ],
)
def test_a_bad_engine_block_is_refused(source, said):
    assert said in str(problems(source)[0])


REGO = """
package custos
default plain := false
plain if input.tool == "read"
decision := {"allow": true, "rule": "reads"} if input.tool in {"read", "wire"}
decision := {"decision": "needs_approval", "rule": "large", "reason": "a large sum"} if input.args.n > 100
truthy := {"allow": "false"}
large if to_number(input.args.n) > 100
careless if not large
"""
AUTHORIZATION = 'package system.authz\ndefault allow := false\nallow if input.identity == "letmein"\n'


@pytest.fixture(scope="module")
def opa_url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("opa")
    (folder / "custos.rego").write_text(REGO)
    (folder / "authz.rego").write_text(AUTHORIZATION)
    with running_opa("--authentication=token", "--authorization=basic", folder) as url:
        yield f"{url}/v1/data/custos/"


def opa_policy(url, timeout="10s"):
    return json.dumps({"tools": {"wire": {"risk": "critical"}}, "opa": {"url": url, "timeout": timeout}})


@pytest.mark.parametrize(
    "query, tool, args, decision, reason",
    [
        ("plain", "read", {}, "allow", "allow by OPA"),
        ("plain", "write", {}, "deny", "deny by OPA"),
        ("decision", "pay", {"n": 500}, "needs_approval", "a large sum"),
        ("decision", "wire", {}, "needs_approval", "critical risk"),
        ("decision", "read", {"n": 500}, "deny", "status 500"),
        ("misspelt", "read", {}, "deny", "undefined"),
        ("truthy", "read", {}, "deny", "no answer"),
        ("careless", "pay", {"n": "5,000"}, "deny", "status 500"),
    ],
)
def test_opa_decides_and_any_error_denies(opa_url, monkeypatch, query, tool, args, decision, reason):
    monkeypatch.setenv("CUSTOS_OPA_TOKEN", "letmein")
    verdict = judge(opa_policy(opa_url + query), tool, args)
    assert verdict.decision == decision and reason in verdict.reason


def test_opa_without_its_token_denies(opa_url):
    assert judge(opa_policy(opa_url + "plain"), "read").reason == "OPA answered with status 401"


def test_an_opa_that_is_silent_or_down_denies():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        policy = opa_policy(f"http://127.0.0.1:{silent.getsockname()[1]}/v1/data/a", "0.1s")
        verdicts = [judge(policy)]
    verdicts.append(judge(policy))
    assert [(v.decision, v.reason) for v in verdicts] == [
        ("deny", "opa gave no answer (ReadTimeout)"),
        ("deny", "opa gave no answer (ConnectError)"),
    ]
