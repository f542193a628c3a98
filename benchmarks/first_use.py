"""How much longer a process's first scan or masking takes than its later ones. Each is a new process."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from benchmarks import documents
from benchmarks.harness import Row
from tests.mcp.support import INJECTION

POLICY = """
default: allow
taints_when: {tool: fetch}
on_taint: rules
"""
#: The first call of a gate is left out: it is no part of scanning.
SCRIPT = """
import json, sys, time
from custos import Gate, TrustBoundary
folder, policy, use = sys.argv[1:]
text, gate = sys.stdin.buffer.read().decode(), Gate.local(policy, f"{folder}/ledger.jsonl")
gate.authorize("warm", {})
gate.taint("low")
work, times = eval(f"lambda: {use}"), []
for _ in range(4):
    start = time.perf_counter()
    work()
    times.append(1000 * (time.perf_counter() - start))
print(json.dumps(times))
"""
#: Each has a policy's last line, and what is timed.
USES = {
    "`gate.untrusted`": ("", "gate.untrusted(text)"),
    "`TrustBoundary.untrusted`": ("", "TrustBoundary().untrusted(text)"),
    "`gate.call` with `redact`": ("redact: true", "gate.call('read', {}, lambda: text)"),
}


def texts() -> dict[str, str]:
    """The last needs every pattern: it has other scripts, hidden characters, an injection and a key."""
    prose = "\n".join(documents.gather([]).values())
    prose = (prose * (2_000_000 // len(prose) + 1))[:2_000_000]
    worst = f"{'Привет, 世界. ' * 2000}pass\u200bword ghp_{'a' * 36}\n{INJECTION}"
    return {"200 bytes": prose[:200], "2 MB": prose, "2 MB with findings": prose + worst}


def extra_milliseconds(folder: str, text: str, use: str) -> float:
    command = [sys.executable, "-c", SCRIPT, folder, f"{folder}/policy.yaml", use]
    env = {**os.environ, "CUSTOS_HOME": f"{folder}/home"}
    first, *later = json.loads(subprocess.check_output(command, input=text.encode(), env=env))
    return first - statistics.median(later)


def run(quick: bool) -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for size, text in texts().items():
            for name, (option, use) in USES.items():
                Path(folder, "policy.yaml").write_text(POLICY + option)
                extra = statistics.median(
                    extra_milliseconds(folder, text, use) for _ in range(3 if quick else 7)
                )
                yield Row(f"{name}, {size}: the first use takes longer by", extra, "ms", target="under 20 ms")
