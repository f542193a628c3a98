"""How long the Claude Code hook's process takes, from start to exit, under the coding starter."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from benchmarks.harness import Row
from custos.policy import starters
from tests.support.instance import Instance

HOOK = [sys.executable, "-P", "-m", "custos", "hook", "claude-code"]
TARGET = "under 150 ms"


def milliseconds(command: list[str], env: dict[str, str], event: dict[str, object]) -> float:
    start = time.perf_counter()
    done = subprocess.run(
        command, env=env, input=json.dumps(event).encode(), stdout=subprocess.PIPE, check=True
    )
    assert not done.stdout, done.stdout
    return (time.perf_counter() - start) * 1000


def run(quick: bool) -> Iterable[Row]:
    policy, rounds = starters()["coding-agent"], 5 if quick else 30
    with tempfile.TemporaryDirectory() as folder, Instance(folder) as server:
        Path(folder, "policy.yaml").write_text(policy, encoding="utf-8")
        env = {**os.environ, "CUSTOS_HOME": f"{folder}/hook", "CLAUDE_PROJECT_DIR": folder}
        env.update(CUSTOS_URL=server.url, CUSTOS_KEY=server.agent(policy))
        for where, command in {"server": HOOK, "local": [*HOOK, "--policy", "policy.yaml"]}.items():
            call = {
                "session_id": where,
                "cwd": folder,
                "tool_name": "Bash",
                "tool_input": {"command": "git status"},
            }
            prompt = {"hook_event_name": "UserPromptSubmit", "session_id": where, "prompt": "Fix the tests"}
            milliseconds(command, env, prompt)
            times: dict[str, list[float]] = {"PreToolUse": [], "PostToolUse": []}
            for number in range(rounds):
                for name, each in times.items():
                    event = {**call, "hook_event_name": name, "tool_use_id": f"toolu_{number}"}
                    each.append(
                        milliseconds(command, env, {**event, "tool_response": {"stdout": "modified\n" * 500}})
                    )
            for name, each in times.items():
                work = f"Claude Code hook, {name} ({where})"
                yield Row(work, statistics.median(each), "ms", target=TARGET, lower_is_better=True)
        bare = [milliseconds([sys.executable, "-P", "-c", ""], env, {}) for _ in range(rounds)]
        yield Row("Python's own start, for scale", statistics.median(bare), "ms", lower_is_better=True)
