"""DecisionPipeline.guard beside cascade's, as the ledger grows. Only ours signs and flushes."""

import inspect
import statistics
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.harness import Row, peer_python, run_peer
from custos import AuditTrail, DecisionPipeline, Store

PEER = "agent-armour 0.8.0"
ROUNDS = 45


def median_ms(pipeline: Any, rounds: int, clock: Any = time.perf_counter) -> float:
    """The guard of cascade's quick start. It runs in the peer's environment too."""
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
        start = clock()
        result = pipeline.guard(calls, rules, "softmax", 1)
        times.append(clock() - start)
        assert [call["name"] for call in result["selected"]] == ["search"]
    return statistics.median(times) * 1000


PEER_RUN = f"""
import json, statistics, sys, time
from typing import Any
from cascade import AuditTrail, DecisionPipeline, Store
{inspect.getsource(median_ms)}
folder, entries = json.load(sys.stdin)
pipeline = DecisionPipeline(Store(folder), AuditTrail(folder + "/audit.jsonl"))
median_ms(pipeline, entries)
print([median_ms(pipeline, {ROUNDS}), median_ms(pipeline, {ROUNDS}, time.process_time)])
"""


def filled(folder: Path, entries: int) -> DecisionPipeline:
    pipeline = DecisionPipeline(Store(folder), AuditTrail(folder / "ledger.jsonl"))
    for done in range(0, entries, 1000):
        pipeline.guard([{"name": "search"}] * min(1000, entries - done))
    return pipeline


def run(quick: bool) -> Iterable[Row]:
    python = peer_python("agent-armour", "agent-armour==0.8.0", "pyyaml")
    largest = 10_000 if quick else 100_000
    with tempfile.TemporaryDirectory() as scratch:
        pipelines = {
            entries: filled(Path(scratch, str(entries)), entries) for entries in (100, 3000, largest)
        }
        # In turns, so that a slow moment of the disk falls on each size alike.
        turns = [
            {entries: median_ms(one, ROUNDS // 5) for entries, one in pipelines.items()} for _ in range(5)
        ]
        ours = {entries: statistics.median(turn[entries] for turn in turns) for entries in pipelines}
        for entries, target in ((100, ""), (3000, "2x")):
            theirs, their_cpu = run_peer(python, PEER_RUN, [f"{scratch}/peer-{entries}", entries])
            yield Row(f"guard at {entries:,} entries", ours[entries], "ms", theirs, PEER, target, True)
            cpu = median_ms(pipelines[entries], ROUNDS, time.process_time)
            yield Row(
                "the same, without waiting for the disk (CPU time)", cpu, "ms", their_cpu, PEER, "", True
            )
        yield Row(
            f"guard at {largest:,} entries", ours[largest], "ms", ours[100], "Custos at 100", "1x", True
        )
        for pipeline in pipelines.values():
            pipeline.close()
