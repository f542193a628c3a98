"""For benchmarks/adapters.py: milliseconds a call in one framework's loop, and what a gate adds to that.

A call is timed from one run of the tool to the next, which leaves out building the agent. Runs with and
without a gate take turns, and each call is paired with the same call of the run beside it.
"""

import gc
import json
import logging
import statistics
import sys
import time
from importlib import import_module
from itertools import pairwise
from pathlib import Path

from custos import Gate
from custos.evidence.records import new_id
from tests.adapters.inside.world import Model, World, call

CALLS = 4
FEWEST_ROUNDS = 4
PROSE = "The committee met on Tuesday, and agreed to review the figures (see section 4) before March.\n"


def milliseconds(loop, gate, size):
    world, times = World(), []
    world.page = (PROSE * (size // len(PROSE) + 1))[:size]
    world.on_fetch = lambda: times.append(time.perf_counter())
    model = Model(*[[call("fetch", url=f"page-{number}")] for number in range(CALLS + 1)])
    gc.collect(1)
    loop.drive(gate and gate.session(new_id()), world, model)
    assert len(times) == CALLS + 1
    model.requests.clear()
    model.seen.clear()
    return [(end - start) * 1000 for start, end in pairwise(times)]


def measure(loop, gate, size, seconds):
    """The ungated median, and the median of the differences with its 95% interval."""
    milliseconds(loop, gate, size)  # Imports and caches.
    plain, added, end = [], [], time.monotonic() + seconds
    while len(added) < FEWEST_ROUNDS * CALLS or time.monotonic() < end:
        for order in ((None, gate), (gate, None)):
            times = {one: milliseconds(loop, one, size) for one in order}
            plain += times[None]
            added += [gated - ungated for gated, ungated in zip(times[gate], times[None], strict=True)]
    added.sort()
    outside = max(0, int(len(added) / 2 - 0.98 * len(added) ** 0.5) - 1)  # By the sign test.
    return statistics.median(plain), statistics.median(added), added[outside], added[-1 - outside]


def main(framework, name, seconds, *sizes):
    logging.disable(logging.WARNING)
    loop = getattr(import_module(f"tests.adapters.inside.check_{framework}"), name)()
    with Gate.local(Path(__file__).with_name("policy.yaml")) as gate:
        print(json.dumps([measure(loop, gate, int(size), float(seconds)) for size in sizes]))


if __name__ == "__main__":
    main(*sys.argv[1:])
