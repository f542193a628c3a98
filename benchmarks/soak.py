"""Twenty minutes of mixed work on one server, to see whether memory, files or threads pile up."""

import os
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import httpx
from websockets.sync.client import connect

from benchmarks import load, workload
from benchmarks.gate import on_tasks, tool
from benchmarks.harness import Row
from benchmarks.queue import POLICY, SIGN_IN
from benchmarks.server import Server
from custos import Gate

HELD = 40
PAGES = ("/", "/approvals/", "/approvals/history/", "/ledger/")


def review(server: Server, key: str, cookie: str) -> int:
    """Calls on a connection each, approved or denied, while a reviewer's browser comes and goes."""

    def ask(number: int) -> bool:
        with Gate.connect(server.url, key, transport=("http", "websocket")[number % 2]) as gate:
            return gate.call("attach", {"path": "x" * 2000 * number}, fn=tool).allowed

    headers = {"Cookie": f"custos_session={cookie}"}
    live = f"ws://127.0.0.1:{server.port}/approvals/live"
    with (
        connect(live, origin=server.url, additional_headers=headers, proxy=None, max_queue=None) as socket,
        ThreadPoolExecutor(8) as pool,
    ):
        socket.send('{"type": "hello", "filters": {}}')
        ran = pool.map(ask, range(HELD))
        for number in range(HELD):
            server.vote("approve" if number % 4 else "deny").raise_for_status()
        assert sum(ran) == HELD * 3 // 4
    for page in PAGES:
        httpx.get(server.url + page, headers=headers, trust_env=False, timeout=60).raise_for_status()
    return HELD


def run(quick: bool) -> Iterable[Row]:
    minutes, steps, requests = 1 if quick else 20, workload.calls(10_000), load.bodies(5000)
    with Server() as server:
        key = server.agent(POLICY)
        cookie = server.python(SIGN_IN.replace('"reviewer"', '"reviewer", "admin"'), name="reviewer")
        calls, seen, end = 0, [], time.monotonic() + minutes * 60
        while time.monotonic() < end or len(seen) < 4:
            with Gate.connect(server.url, server.key) as gate:
                calls += on_tasks(gate, steps, 64)
            calls += load.wrk(f"{server.url}/api/v1/calls", requests, 1, server) + review(server, key, cookie)
            server.wait_until_sealed()
            files, threads = (len(os.listdir(f"/proc/{server.web.pid}/{kind}")) for kind in ("fd", "task"))
            seen.append((server.megabytes(), files, threads))
        assert "Traceback" not in server.log.read_text(), server.log.read_text()
    yield Row(f"calls in {minutes} minutes", calls, "")
    for quarter in range(1, 5):
        rounds = seen[(quarter - 1) * len(seen) // 4 : quarter * len(seen) // 4]
        memory, files, threads = map(max, zip(*rounds, strict=True))
        work = (
            f"most memory of web and worker in quarter {quarter} (web: {files} open files, {threads} threads)"
        )
        yield Row(work, memory, "MB", target="flat, under 400")
