"""`decide` and `load_policy` beside custos-mcp's `Policy.evaluate` and `load_policy`.

`decide` does more: it weighs trust and resolves paths. Both sides must name the same rule for every call.
"""

import json
import random
from collections.abc import Callable, Iterable
from typing import Any

from benchmarks.harness import Row, best_seconds, custos_mcp, run_peer
from custos.call import Actor, Call
from custos.policy import MAX_POLICY_BYTES, decide, load_policy, starters

PEER_NAME = "custos-mcp 0.4.2"
PEER = """
import json, pathlib, sys, tempfile, time
from custos.policy import load_policy

def best(work, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result

given = json.load(sys.stdin)
with tempfile.TemporaryDirectory() as folder:
    path = pathlib.Path(folder, "policy.yaml")
    path.write_text(given["source"])
    loading, policy = best(lambda: load_policy(path), 1)
evaluate = policy.evaluate
seconds, rules = best(lambda: [evaluate(call).rule_id for call in given["calls"]], given["repeats"])
print(json.dumps({"loading": loading, "seconds": seconds, "rules": rules}))
"""
ACTOR = Actor("agent")

#: Given a rule's number: its `when`, and a call that it is the first to match.
Kind = Callable[[int], tuple[dict[str, Any], dict[str, Any]]]


def by_tool(n: int) -> tuple[dict[str, Any], dict[str, Any]]:
    on_args = [{}, {"args.path": {"prefix": f"/data/{n}/"}}, {"args.amount": {"gt": n}}][n % 3]
    args = {"path": f"/data/{n}/report.txt", "amount": n + 1}
    return {"tool": f"tool_{n}", **on_args}, {"tool": f"tool_{n}", "args": args}


def tool_patterns(n: int) -> tuple[dict[str, Any], dict[str, Any]]:
    pattern = f"service{n}.*" if n % 2 else {"regex": f"^service{n}[.](get|list)_"}
    return {"tool": pattern}, {"tool": f"service{n}.get_item", "args": {}}


def argument_patterns(n: int) -> tuple[dict[str, Any], dict[str, Any]]:
    pattern = f"*/team{n}/*.csv" if n % 2 else {"regex": f"/team{n}/[a-z]+[0-9]*[.]csv$"}
    return {"args.path": pattern}, {"tool": "read", "args": {"path": f"/srv/team{n}/sales{n * 7}.csv"}}


def source_of(kind: Kind, rules: int) -> str:
    decisions = ("allow", "deny")
    lines = (
        f"  - id: r{n}\n    when: {json.dumps(kind(n)[0])}\n    decision: {decisions[n % 2]}\n"
        for n in range(rules)
    )
    return "version: 1\nid: benchmark\nrules:\n" + "".join(lines)


def compare(work: str, kind: Kind, rules: int, quick: bool, target: str = "", cold: bool = False) -> Row:
    source, repeats = source_of(kind, rules), 3 if quick else 7
    numbers = random.Random(rules).choices(range(rules), k=500 if quick else 3000)
    calls = [kind(n)[1] for n in (dict.fromkeys(numbers) if cold else numbers)]
    peer = run_peer(custos_mcp(), PEER, {"source": source, "calls": calls, "repeats": repeats})
    ours = [Call(**call) for call in calls]
    policy = load_policy(source)

    def judge_all() -> list[str]:
        return [decide(policy, call, actor=ACTOR).rule for call in ours]

    seconds = best_seconds(judge_all, 1 if cold else repeats)
    assert judge_all() == peer["rules"], "the two engines disagree"
    each = 1e6 / len(calls)
    return Row(
        f"{work}, {rules:,} rules", seconds * each, "µs", peer["seconds"] * each, PEER_NAME, target, True
    )


def loading(quick: bool) -> Row:
    size = MAX_POLICY_BYTES // (8 if quick else 1)
    source = source_of(by_tool, size // 70)
    source = source[: source.rindex("  - id:", 0, size)]
    peer = run_peer(custos_mcp(), PEER, {"source": source, "calls": [], "repeats": 1})
    seconds = best_seconds(lambda: load_policy(source), 1)
    work = f"load {len(source) / 1024:,.0f} KiB of YAML ({source.count('- id:'):,} rules)"
    return Row(work, seconds * 1e3, "ms", peer["loading"] * 1e3, PEER_NAME, lower_is_better=True)


def coding_starter() -> Row:
    policy = load_policy(starters()["coding-agent"])
    calls = [Call("Bash", {"command": f"git status && git log -{n} --oneline | head"}) for n in range(300)]
    seconds = best_seconds(lambda: [decide(policy, call, actor=ACTOR) for call in calls])
    return Row(
        "decide a shell command, coding starter", seconds * 1e6 / len(calls), "µs", lower_is_better=True
    )


def run(quick: bool) -> Iterable[Row]:
    yield compare("decide", by_tool, 10, quick)
    yield compare("decide", by_tool, 100, quick, "5x")
    yield compare("decide", by_tool, 1000, quick, "40x")
    yield compare("decide each tool's first call", by_tool, 1000, quick, cold=True)
    for rules in (10, 100, 1000):
        yield compare("decide, only globs and regexes on tools", tool_patterns, rules, quick)
        yield compare("decide, only globs and regexes on an argument", argument_patterns, rules, quick)
    yield coding_starter()
    yield loading(quick)
