"""How often the coding-agent starter interrupts real work, and how fast it judges, beside nah.

    python -m benchmarks.coding CALLS.jsonl[.gz] [--part 0|1]

Each line of the file is a call as `custos check` takes it, with its `session` and `context`, in order.
The calls are only judged. `--part` takes half of the sessions, by a hash of their names.
"""

import argparse
import gzip
import hashlib
import subprocess
import sys
import time
from pathlib import Path

import msgspec

from benchmarks.harness import Row, peer_python, run_peer
from benchmarks.run import line
from custos.call import Actor, Call
from custos.policy import Policy, load_policy
from custos.policy.deciding import decide
from custos.policy.examples import starters

NAH = "nah 0.11.0"
AGENT = Actor("agent")
# nah looks at the real home and working folders, so each call is moved into empty ones.
NAH_SCRIPT = """
import json, os, sys, tempfile, time
calls = json.load(sys.stdin)
with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
    os.environ["HOME"] = home
    from nah import hook, paths
    stopped, seconds, entered = [], 0.0, None
    for call in calls:
        call = json.loads(json.dumps(call).replace(call["context"]["home"], home))
        workspace = call["context"]["workspace"]
        if workspace != entered:
            if workspace.startswith(home):
                os.makedirs(workspace, exist_ok=True)
                os.chdir(workspace)
            paths.set_project_root(entered := workspace)
        handler = hook.HANDLERS.get(call["tool"])
        start = time.process_time()
        stopped.append(bool(handler) and handler(call.get("args", {})).get("decision", "allow") != "allow")
        seconds += (time.process_time() - start) * (call["tool"] == "Bash")
    os.chdir("/")
print(json.dumps([stopped, seconds]))
"""
FIRST_LINE = "import time; start = time.process_time(); {}; print(time.process_time() - start)"


def read(path: Path, part: int | None) -> list[Call]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        calls = [msgspec.json.decode(line, type=Call) for line in lines if line.strip()]
    halves = [hashlib.sha256((call.session or "").encode()).digest()[0] % 2 for call in calls]
    return [call for call, half in zip(calls, halves, strict=True) if part in (None, half)]


def asks_with_taint(policy: Policy, calls: list[Call]) -> int:
    """Counts the asks if the developer always says yes, and no outside content looks like an injection."""
    covered: dict[str | None, set[str]] = {}  # for each tainted session, the rules whose yes still lasts
    asks = 0
    for call in calls:
        verdict = decide(policy, call, actor=AGENT, taint="low" if call.session in covered else "clean")
        if verdict.decision == "needs_approval" and verdict.rule not in covered.get(call.session, ()):
            asks += 1
            if verdict.approval and verdict.approval.lasts == "until_new_content":
                covered[call.session].add(verdict.rule)
        if verdict.decision != "deny" and verdict.taints:
            covered[call.session] = set()
    return asks


def first_line_ms(python: Path | str, work: str) -> float:
    command = [python, "-I", "-c", FIRST_LINE.format(work)]
    return 1000 * min(float(subprocess.check_output(command)) for _ in range(5))


def measure(calls: list[Call]) -> list[Row]:
    policy, nah = load_policy(starters()["coding-agent"]), peer_python("nah", "nah==0.11.0")
    stopped, seconds = [], 0.0
    for call in calls:
        start = time.process_time()
        stopped.append(decide(policy, call, actor=AGENT).decision != "allow")
        seconds += (time.process_time() - start) * (call.tool == "Bash")
    nah_stopped, nah_seconds = run_peer(nah, NAH_SCRIPT, msgspec.to_builtins(calls))
    lines = [at for at, call in enumerate(calls) if call.tool == "Bash"]
    built_in = [at for at, call in enumerate(calls) if not call.tool.startswith("mcp__")]

    def share(work: str, chosen: list[int], target: str = "") -> Row:
        ours, peer = (100 * sum(side[at] for at in chosen) / len(chosen) for side in (stopped, nah_stopped))
        return Row(f"{work} held or denied, of {len(chosen):,}", ours, "%", peer, NAH, target, True)

    ours_first = "from custos.shell import effects_of; effects_of('Bash', {'command': 'git status | head'})"
    nah_first = "from nah.bash import classify_command; classify_command('git status | head')"
    per_line = 1000 / len(lines)
    return [
        share("shell lines", lines, "at most 10%"),
        share("all calls", list(range(len(calls))), "at most 5%"),
        share("calls other than MCP tools'", built_in),
        Row("asks with taint replayed", 100 * asks_with_taint(policy, calls) / len(calls), "per 100 calls"),
        Row("judge a line (CPU)", seconds * per_line, "ms", nah_seconds * per_line, NAH, "2x", True),
        Row(
            "import, and analyse a first line (CPU)",
            first_line_ms(sys.executable, ours_first),
            "ms",
            first_line_ms(nah, nah_first),
            NAH,
            lower_is_better=True,
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("calls", type=Path)
    parser.add_argument("--part", type=int, choices=(0, 1))
    options = parser.parse_args()
    print("| work | Custos | peer | ratio | target |\n|---|---|---|---|---|")
    for row in measure(read(options.calls, options.part)):
        print(line(row))


if __name__ == "__main__":
    main()
