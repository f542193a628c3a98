"""DecisionPipeline.guard beside cascade's, as the ledger grows. Only ours signs and flushes."""

import inspect
import statistics
import tempfile
import time
import timeit
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.floor import Floor
from benchmarks.harness import Row, medians, peer_python, run_peer
from custos import AuditTrail, DecisionPipeline, Store

PEER = "agent-armour 0.8.0"
ROUNDS = 45


def median_ms(pipeline: Any, rounds: int) -> list[float]:
    """The guard of cascade's quick start, in wall and in CPU time. It runs in the peer's environment too."""
    calls = [
        {"id": "1", "name": "search", "confidence": 0.92},
        {"id": "2", "name": "delete", "confidence": 0.15},
    ]
    rules = [
        {"field": "confidence", "op": "gte", "value": 0.5},
        {"field": "name", "op": "nin", "value": ["delete"]},
    ]
    times = []
    for _ in range(rounds):
        wall, cpu = time.perf_counter(), time.process_time()
        result = pipeline.guard(calls, rules, "softmax", 1)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
        assert [call["name"] for call in result["selected"]] == ["search"]
    return [statistics.median(kind) * 1000 for kind in zip(*times, strict=True)]


PEER_RUN = f"""
import json, statistics, sys, time
from typing import Any
from cascade import AuditTrail, DecisionPipeline, Store
{inspect.getsource(median_ms)}
folder, entries = json.load(sys.stdin)
pipeline = DecisionPipeline(Store(folder), AuditTrail(folder + "/audit.jsonl"))
median_ms(pipeline, entries)
print(median_ms(pipeline, {ROUNDS}))
"""


def filled(folder: Path, entries: int) -> DecisionPipeline:
    pipeline = DecisionPipeline(Store(folder), AuditTrail(folder / "ledger.jsonl"))
    for done in range(0, entries, 1000):
        pipeline.guard([{"name": "search"}] * min(1000, entries - done))
    return pipeline


def beside_peer(python: Path, entries: int) -> list[float]:
    """Our wall and CPU time, then the peer's, each on a ledger that has just reached this size."""
    with tempfile.TemporaryDirectory() as scratch, closing(filled(Path(scratch, "ours"), entries)) as ours:
        return median_ms(ours, ROUNDS) + run_peer(python, PEER_RUN, [f"{scratch}/peer", entries])


def floor_ms() -> float:
    floor = Floor()
    times = timeit.repeat(lambda: floor.decide(signatures=2, records=2), number=1, repeat=9 * ROUNDS)
    return statistics.median(times) * 1000


def run(quick: bool) -> Iterable[Row]:
    python = peer_python("agent-armour", "agent-armour==0.8.0", "pyyaml")
    for entries, turns, target in ((100, 9, "1.2x"), (3000, 1 if quick else 3, "2x")):
        times = [beside_peer(python, entries) for _ in range(turns)]
        wall, cpu, their_wall, their_cpu = map(statistics.median, zip(*times, strict=True))
        yield Row(f"guard at {entries:,} entries", wall, "ms", their_wall, PEER, target, True)
        yield Row("the same, without waiting for the disk (CPU time)", cpu, "ms", their_cpu, PEER, "", True)
        if entries == 100:
            yield Row(
                "… its two signatures and one flush alone", floor_ms(), "ms", their_wall, PEER, "", True
            )
    largest = 10_000 if quick else 100_000
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(filled(Path(scratch, "large"), largest)) as large,
        closing(filled(Path(scratch, "small"), 100)) as small,
    ):
        full, new = medians(lambda: median_ms(large, 9)[0], lambda: median_ms(small, 9)[0], 9)
    yield Row(f"guard at {largest:,} entries", full, "ms", new, "Custos at 100", "1x", True)
