"""How long the hook takes from start to exit, as the printed settings run it, beside nah's hook."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.harness import Row, peer_python
from custos.hooks.hosts import HOSTS
from custos.hooks.settings import Options, hook_command
from custos.policy import starters
from tests.hook.support import stop_helpers
from tests.support.instance import Instance

OUTPUT = "modified: src/app.py\n" * 200
#: Each host's shell tool, and its events before and after a tool.
SHELLS = {
    "claude-code": ("Bash", "PreToolUse", "PostToolUse"),
    "codex": ("Bash", "PreToolUse", "PostToolUse"),
    "gemini-cli": ("run_shell_command", "BeforeTool", "AfterTool"),
    "copilot-cli": ("bash", "", ""),
    "opencode": ("bash", "before", "after"),
    "cursor": ("Shell", "preToolUse", "postToolUse"),
}


def events(host: str, folder: str, number: int) -> dict[str, dict[str, Any]]:
    """Return a host's events around one `git status`."""
    tool, before, after = SHELLS[host]
    args = {"command": "git status"}
    if host == "copilot-cli":
        call = {"sessionId": host, "cwd": folder, "toolName": tool, "toolArgs": args}
        return {"before": call, "after": {**call, "toolResult": {"textResultForLlm": OUTPUT}}}
    call = {"cwd": folder, "tool_name": tool, "tool_input": args, "tool_use_id": f"call-{number}"}
    if host == "cursor":
        call |= {"conversation_id": host, "workspace_roots": [folder]}
    else:
        call |= {"session_id": host, "workspace": folder}
    output = {"tool_output" if host == "cursor" else "tool_response": OUTPUT}
    return {
        "before": {**call, "hook_event_name": before},
        "after": {**call, "hook_event_name": after, **output},
    }


def milliseconds(line: str, env: dict[str, str], event: dict[str, Any]) -> float:
    data, start = json.dumps(event).encode(), time.perf_counter()
    done = subprocess.run(
        line, shell=True, env=env, cwd=event["cwd"], input=data, stdout=subprocess.PIPE, check=True
    )
    elapsed = time.perf_counter() - start
    assert b'"deny"' not in done.stdout and b'"ask"' not in done.stdout, done.stdout
    return elapsed * 1000


def rows(host: str, where: str, line: str, nah: str, env: dict[str, str], rounds: int) -> Iterable[Row]:
    """Ours and nah's take turns. nah always gets Claude Code's events."""
    folder = env["CLAUDE_PROJECT_DIR"]
    if host == "codex":  # Its prompt says where the project is.
        prompt = {"hook_event_name": "UserPromptSubmit", "session_id": host, "prompt": "Fix the tests"}
        milliseconds(line, env, {**prompt, "cwd": folder})
    times: dict[str, list[tuple[float, float]]] = {"before": [], "after": []}
    for number in range(rounds + 1):
        ours, theirs = events(host, folder, number), events("claude-code", folder, number)
        for when, pairs in times.items():
            pairs.append((milliseconds(line, env, ours[when]), milliseconds(nah, env, theirs[when])))
    for when, (_, *warm) in times.items():
        mine, peer = map(statistics.median, zip(*warm, strict=True))
        work = f"{HOSTS[host].title} hook, {when} a tool ({where})"
        yield Row(work, mine, "ms", peer, "nah 0.11.0", target="2x", lower_is_better=True)


def run(quick: bool) -> Iterable[Row]:
    nah = f"{peer_python('nah', 'nah==0.11.0')} -m nah.hook"
    policy = starters()["coding-agent"]
    with tempfile.TemporaryDirectory() as folder, Instance(folder) as server:
        Path(folder, "policy.yaml").write_text(policy, encoding="utf-8")
        subprocess.run(["git", "init", "--quiet", f"{folder}/project"], check=True)
        env = {"PATH": os.environ["PATH"], "HOME": folder, "CLAUDE_PROJECT_DIR": f"{folder}/project"}
        env["CUSTOS_KEY"] = server.agent(policy)
        try:
            for where, file in {"server": None, "local": f"{folder}/policy.yaml"}.items():
                for host in HOSTS:
                    with patch.dict(os.environ, CUSTOS_HOME=f"{folder}/{where}"):
                        line = hook_command(Options(host, file, wait=0), server.url).line
                    yield from rows(host, where, line, nah, env, 5 if quick else 30)
        finally:
            stop_helpers(Path(folder))
