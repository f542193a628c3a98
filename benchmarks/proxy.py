"""The latency that the stdio proxy adds to a tool call, beside custos-mcp's proxy.

The upstream answers each call with the text it was sent, so both directions carry the size named.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from benchmarks import floor, server_floor
from benchmarks.harness import Row, custos_mcp
from tests.support.instance import CUSTOS, Instance

POLICY = "version: 1\nid: bench\ndefault: deny\nrules:\n  - {id: echo, when: {tool: echo}, decision: allow}\n"
SCANNING = POLICY + "tools:\n  echo: {risk: low}\n"
UPSTREAM = """
import json, sys
for line in sys.stdin.buffer:
    asked = json.loads(line)
    if asked["method"] == "tools/list":
        result = {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}
    else:
        result = {"content": [{"type": "text", "text": asked["params"]["arguments"]["text"]}]}
    print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""
SIZES = {"1 KB": 1000, "30 KB": 30_000, "10 MB": 10**7}
PATIENCE_SECONDS = 10
FLOOR = "pipes, signatures and flush alone"
SERVER_FLOOR = "a proxy and a server with no policy and no check"
TARGETS = {("1 KB", "local"): "1.2x", ("1 KB", "server"): "0.5x"}


class Client:
    def __init__(self, command: list[Any], folder: str, **env: str) -> None:
        self.process = subprocess.Popen(
            [*command, sys.executable, "-I", "-c", UPSTREAM],
            cwd=folder,
            env={**os.environ, "CUSTOS_TELEMETRY": "off", "CUSTOS_HOME": tempfile.mkdtemp(dir=folder), **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def call(self, line: bytes) -> float:
        """Seconds to the answer. NaN if that is not the echo."""
        assert self.process.stdin and self.process.stdout
        start, answer = time.perf_counter(), b""
        with suppress(BrokenPipeError):
            self.process.stdin.write(line)
            self.process.stdin.flush()
            answer = self.process.stdout.readline()
        seconds = time.perf_counter() - start
        return seconds if b"The parcel" in answer[:200] else float("nan")

    def answers(self, line: bytes) -> bool:
        (timer := threading.Timer(PATIENCE_SECONDS, self.process.kill)).start()
        answered = self.call(line) > 0
        timer.cancel()
        return answered

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired, BrokenPipeError):
            self.process.communicate(timeout=PATIENCE_SECONDS)
        self.process.kill()


def request(size: int) -> bytes:
    sentence = "The parcel left the depot on Tuesday, and should arrive before noon.\n"
    params = {"name": "echo", "arguments": {"text": (sentence * (size // len(sentence) + 1))[:size]}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def added_ms(clients: dict[str, Client], line: bytes, calls: int) -> dict[str, float]:
    """Each client's median, less the direct one's. They take turns in random order, to share the noise."""
    times: dict[str, list[float]] = {name: [] for name in clients}
    for turn in range(calls):
        for name, client in random.Random(turn).sample(list(clients.items()), len(clients)):
            times[name].append(client.call(line))
            assert times[name][-1] > 0, f"{name} gave no echo"
            time.sleep(times[name][-1])  # What a proxy does after answering must not slow the next one.
    direct = statistics.median(times["direct"])
    return {name: (statistics.median(each) - direct) * 1000 for name, each in times.items()}


def run(quick: bool) -> Iterable[Row]:
    peer = [custos_mcp(), "-I", "-c", "from custos.cli import main; main()"]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        Path(folder, "policy.yaml").write_text(POLICY)
        Path(folder, "scanning.yaml").write_text(SCANNING)
        subprocess.run([*peer, "keygen"], cwd=folder, stdout=subprocess.DEVNULL, check=True)
        server = stack.enter_context(Instance(folder))
        bare = stack.enter_context(server_floor.BareServer())
        clients = {
            "direct": Client([], folder),
            "peer": Client([*peer, "proxy", "--policy", "policy.yaml", "--"], folder),
            "local": Client([*CUSTOS, "proxy", "--policy", "policy.yaml", "--"], folder),
            "local, output scanned": Client([*CUSTOS, "proxy", "--policy", "scanning.yaml", "--"], folder),
            FLOOR: Client([sys.executable, floor.__file__], folder),
            "server": Client(
                [*CUSTOS, "proxy", "--"], folder, CUSTOS_URL=server.url, CUSTOS_KEY=server.agent(POLICY)
            ),
            SERVER_FLOOR: Client(
                [*server_floor.PROGRAM, "proxy"], folder, CUSTOS_URL=bare.url, **server_floor.ENV
            ),
        }
        for client in clients.values():
            stack.callback(client.close)
            client.call(request(100))
        for label, size in SIZES.items():
            line = request(size)
            if "peer" not in clients or not clients["peer"].answers(line):
                clients.pop("peer", None)
            calls = (3 if quick else 9) if size > 10**6 else (100 if quick else 1000)
            added = added_ms(clients, line, calls)
            peer_ms, note = added.get("peer"), "" if "peer" in added else "custos-mcp gives no answer"
            for name in ("local", "local, output scanned", "server", FLOOR, SERVER_FLOOR):
                work = f"MCP proxy, added latency at {label} ({name})"
                target = note or TARGETS.get((label, name), "")
                yield Row(work, added[name], "ms", peer_ms, "custos-mcp", target, lower_is_better=True)
