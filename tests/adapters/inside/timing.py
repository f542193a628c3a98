"""For benchmarks/adapters.py: milliseconds a call in one framework's loop, without a gate and with one."""

import json
import logging
import sys
import time
from importlib import import_module
from pathlib import Path

from custos import Gate
from tests.adapters.inside.world import Model, World, call

CALLS = 4
PROSE = "The committee met on Tuesday, and agreed to review the figures (see section 4) before March.\n"


def milliseconds(loop, gate, size):
    world = World()
    world.page = (PROSE * (size // len(PROSE) + 1))[:size]
    model = Model(*[[call("fetch", url=f"page-{number}")] for number in range(CALLS)])
    start = time.perf_counter()
    loop.drive(gate, world, model)
    spent = time.perf_counter() - start
    assert len(world.ran) == CALLS
    model.requests.clear()
    model.seen.clear()
    return spent * 1000 / CALLS


def main(framework, name, rounds, *sizes):
    logging.disable(logging.WARNING)
    loop, results = getattr(import_module(f"tests.adapters.inside.check_{framework}"), name)(), []
    with Gate.local(Path(__file__).with_name("policy.yaml")) as gate:
        for size in map(int, sizes):
            pairs = [
                (milliseconds(loop, None, size), milliseconds(loop, gate.session(f"{size}-{round}"), size))
                for round in range(int(rounds))
            ]
            results.append([min(times) for times in zip(*pairs, strict=True)])
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
