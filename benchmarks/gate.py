"""Whole calls (decide, run, record the outcome) through the server and the local gate, beside custos-mcp."""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import floor, server_floor, workload
from benchmarks.harness import Row, custos_mcp, medians, percentile, run_peer
from benchmarks.server import Server
from benchmarks.workload import Step, tool
from custos import Gate

PEER = """
import json, pathlib, sys, tempfile, time
from concurrent.futures import ThreadPoolExecutor
from custos import Actor, Gate, Ledger, Server, generate_keypair, load_policy

given = json.load(sys.stdin)
with tempfile.TemporaryDirectory() as folder:
    path = pathlib.Path(folder, "policy.json")
    path.write_text(given["policy"])
    ledger = Ledger(path.with_name("ledger.jsonl"), generate_keypair())
    gate = Gate(load_policy(path), ledger, Actor("a"), Server("s"))

    def work(steps):
        for tool, args in steps:
            gate.call(tool, args, fn=lambda **args: {"read": args["path"]})

    threads, start = given["threads"], time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, [given["calls"][n::threads] for n in range(threads)]))
    print(len(given["calls"]) / (time.perf_counter() - start))
"""


def peer_rate(steps: list[Step], threads: int = 1) -> float:
    return run_peer(
        custos_mcp(), PEER, {"policy": workload.policy_text(), "calls": steps, "threads": threads}
    )


def on_threads(gate: Gate, steps: list[Step], callers: int) -> int:
    def work(share: list[Step]) -> None:
        for name, args in share:
            gate.call(name, args, fn=tool)

    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(work, [steps[n::callers] for n in range(callers)]))
    return len(steps)


def on_tasks(gate: Gate, steps: list[Step], callers: int) -> int:
    async def work(share: list[Step]) -> None:
        for name, args in share:
            await gate.acall(name, args, fn=tool)

    async def together() -> None:
        await asyncio.gather(*(work(steps[n::callers]) for n in range(callers)))

    asyncio.run(together())
    return len(steps)


def beside_peer(
    work: str, ours: Callable[[], float], steps: list[Step], target: str, threads: int = 1
) -> Row:
    mine, theirs = medians(ours, lambda: peer_rate(steps[:8000], threads))
    return Row(work, mine, "calls/s", theirs, "custos-mcp", target)


def through_server(steps: list[Step]) -> Iterable[Row]:
    with Server() as server, Gate.connect(server.url, server.key) as gate:
        on_tasks(gate, steps[:500], 64)
        for kind, drive in (("tasks", on_tasks), ("threads", on_threads)):
            with server.watching_backlog() as delays:
                yield beside_peer(
                    f"64 SDK callers ({kind}), embedded server, until sealed",
                    lambda drive=drive: server.rate(lambda: drive(gate, steps, 64)),
                    steps,
                    "3.5x",
                )
            yield Row("… oldest unsealed event, 99%", percentile(delays, 0.99) * 1000, "ms", target="1,000")

        times = []
        for name, args in steps[:10_000]:
            start = time.perf_counter()
            gate.call(name, args, fn=tool)
            times.append((time.perf_counter() - start) * 1000)
        yield Row("one caller, one call at a time, median", statistics.median(times), "ms", target="1.5")
        yield Row("… 99%", percentile(times, 0.99), "ms", target="5")


def locally(steps: list[Step], callers: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        policy = Path(folder, "policy.json")
        policy.write_text(workload.policy_text())
        with Gate.local(policy, Path(folder, "ledger.jsonl")) as gate:
            start = time.perf_counter()
            on_threads(gate, steps, callers)
        return len(steps) / (time.perf_counter() - start)


def run(quick: bool) -> Iterable[Row]:
    steps = workload.calls(5000 if quick else 30_000)
    yield from through_server(steps)
    with server_floor.BareServer() as bare:
        yield beside_peer(
            "64 callers of a server with no policy and no check",
            lambda: bare.rate(lambda: server_floor.on_tasks(bare.url, steps, 64)),
            steps,
            "",
        )
    few = steps[:8000]
    yield beside_peer("local gate, one caller", lambda: locally(few, 1), few, "1.2x")
    yield beside_peer(
        "… its two signatures and one flush alone", lambda: floor.calls_a_second(len(few)), few, ""
    )
    yield beside_peer("local gate, 16 callers", lambda: locally(few, 16), few, "2x", threads=16)
