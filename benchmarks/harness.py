"""What the benchmarks share: result rows, and peers in environments of their own."""

import fcntl
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROUNDS = 3
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "custos-peers"


@dataclass
class Row:
    """One measurement, and the peer's from the same run where there is one."""

    work: str
    ours: float
    unit: str
    peer: float | None = None
    peer_name: str = ""
    target: str = ""
    lower_is_better: bool = False

    @property
    def ratio(self) -> float | None:
        """How many times better than the peer."""
        if not self.peer or not self.ours:
            return None
        return self.peer / self.ours if self.lower_is_better else self.ours / self.peer


def peer_python(name: str, *requirements: str, base: Path | str = sys.executable) -> Path:
    """The interpreter of a cached environment, made from `base`, that holds `requirements`."""
    CACHE.mkdir(parents=True, exist_ok=True)
    python, stamp = CACHE / name / "bin" / "python", CACHE / name / "requirements"
    with open(CACHE / f"{name}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != " ".join(requirements):
            subprocess.run([base, "-m", "venv", "--clear", "--without-pip", CACHE / name], check=True)
            install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", python]
            subprocess.run([*install, *requirements], check=True)
            stamp.write_text(" ".join(requirements))
    return python


def program(name: str) -> str:
    """A program from PATH, or else from conda-forge, in a cached environment of its own."""
    if found := shutil.which(name) or shutil.which(name, path=CACHE / name / "bin"):
        return found
    if not shutil.which("micromamba"):
        raise SystemExit(f"this benchmark needs `{name}` on PATH, or `micromamba` to install it")
    subprocess.run(["micromamba", "create", "-qy", "-p", CACHE / name, "-c", "conda-forge", name], check=True)
    return str(CACHE / name / "bin" / name)


def custos_mcp() -> Path:
    """custos-mcp has our import name, so run its interpreter with `-I`."""
    return peer_python("custos-mcp", "custos-mcp==0.4.2")


def run_peer(python: Path, script: str, given: Any = None) -> Any:
    """Run `script` in a peer's environment. It reads JSON from stdin and prints JSON as its last line."""
    done = subprocess.run(
        [python, "-I", "-c", script], input=json.dumps(given), stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def medians(
    ours: Callable[[], float], peer: Callable[[], float], rounds: int = ROUNDS
) -> tuple[float, float]:
    """Ours and the peer's take turns, and each gets its median."""
    mine, theirs = zip(*((ours(), peer()) for _ in range(rounds)), strict=True)
    return statistics.median(mine), statistics.median(theirs)


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]
