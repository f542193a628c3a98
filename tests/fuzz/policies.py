"""Policies, and the values that they judge."""

import json
import shlex
from functools import cache

from custos import policy as engine
from custos.call import Actor, Call
from custos.shell import effects_of
from custos.shell.commands import commands_in
from tests.fuzz.registry import target

EVERYTHING = {
    "version": 1,
    "id": "p",
    "default": "deny",
    "on_taint": "deny",
    "tools": {"send_*": {"risk": "high", "targets": ["to"], "max_calls_per_min": 5}},
    "rules": [
        {
            "id": "a",
            "when": {"args.path": {"under": "/srv"}, "not": {"args.n": {"gt": 1}}},
            "decision": "allow",
        },
        {"id": "b", "when": {"args.url": {"host": ["*.a.example"]}}, "decision": "redirect", "to": "fetch"},
        {
            "id": "c",
            "when": {"args.to": {"every": {"regex": "^a"}}},
            "decision": "transform",
            "set": {"args.n": 1},
        },
        {"id": "d", "when": {"args.command": {"command": ["git status *"]}}, "decision": "allow"},
        {
            "id": "e",
            "when": {"any_of": [{"tool": ["send_*"]}, {"args.path": {"prefix": "/tmp/", "type": "string"}}]},
            "decision": "needs_approval",
            "approval": {"quorum": 2, "timeout": "10m", "escalate": {"after": "5m", "group": "g"}},
        },
        {"@import": "common.yaml"},
    ],
    "tests": [{"call": {"tool": "send_mail", "args": {"to": ["b"]}}, "expect": "needs_approval"}],
}
CASCADE = """name: c
rules:
  - {field: arguments.n, op: lt, value: 5}
  - any_of: [{field: name, op: in, value: [a]}]
"""
ALIASES = """version: 1
id: y
rules:
  - {id: a, when: &w {tool: 'r*', args.n: [1, .5]}, decision: allow}
  - {id: b, when: *w, decision: deny}
"""
ARGS = {
    "path": "/srv/a/../b",
    "url": "https://x.a.example:8/%2e/",
    "to": ["a"],
    "n": 1,
    "command": "git status",
}
COMMON = b"version: 1\nid: common\nrules: [{id: z, when: {tool: fetch}, decision: allow}]"


def _load(source):
    return engine.load_policy(source, resolve=lambda name: COMMON)


def _judge(policy, call):
    verdict = engine.decide(policy, call, actor=Actor("a"))
    assert verdict.decision == engine.explain(policy, call, actor=Actor("a")).verdict.decision
    assert (verdict.decision == "needs_approval") <= (verdict.approval is not None)


@target(json.dumps(EVERYTHING), CASCADE, ALIASES, engine.starters()["read-only-filesystem"])
def policy_loader(data):
    """A text is refused with its problems, or gives a policy that everything else can use."""
    try:
        policy = _load(data)
    except engine.PolicyError as refusal:
        assert refusal.problems and str(refusal).encode()
        return
    if policy.engine != "native":  # Asking OPA would send requests to an address that the fuzzer made up.
        return
    engine.lint(policy)
    engine.run_tests(policy)
    assert all(isinstance(engine.describe(rule), str) for rule in policy.rules)
    assert engine.load_snapshot(policy.hash, policy.snapshot().get).hash == policy.hash
    _judge(policy, Call(tool="send_mail", args=ARGS))


_everything = cache(lambda: _load(json.dumps(EVERYTHING)))


@target(ARGS["path"], ARGS["url"], "http://[::ffff:1.2.3.4]:80/", "//bücher.example.\\@x", "~/../a//b/")
def paths_and_urls(data):
    for name in ("path", "url"):
        _judge(_everything(), Call(tool="t", args={name: data.decode(errors="replace").replace("\0", "")}))


@target(
    "git status --short && git log 'a b' \"c\" | head -20",
    "if [ -f x ]; then FOO=1 cat <<EOF > out 2>&1\n$(ls `pwd`)\nEOF\nfi; (cd ~/a; { rm *.o; }) &",
    "ls a\\ b 'c'\"d\" # e",
)
def shell_commands(data):
    """The line is only parsed, never run. A lone plain command must split as `shlex` splits it."""
    line = data.decode(errors="replace")
    assert all(
        effect.kind for effect in effects_of("Bash", {"command": line}, {"workspace": "/w", "cwd": "/w"})
    )
    found = commands_in(line)
    if found is None or found.obstacle:
        return
    if len(found.written) == 1 and not set(line) & set("\n\r\0#$`;&|()<>{}!*?[~="):
        assert found.written == [shlex.split(line)]
