"""What limits and `after` cost a server: beside a policy without them, and with a million counted calls."""

import json
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks import workload
from benchmarks.gate import on_tasks
from benchmarks.harness import Row, medians
from benchmarks.server import Server
from custos import Gate
from tests.support.instance import eventually
from tests.support.processes import family

CALLERS = 64
#: Adds a row for each call, which is the worst case: calls that are decided together share one.
FILL = """
import time
from custos_base.db import insert, write
from policies import counters
from accounts.models import Agent
from custos.lifecycle import limits
agent = Agent.objects.get(name=name)
state = counters.CountedState(agent, counters.store.current(agent.policy))
share = limits.share_of(state, state.policy, state.policy.limits[0], [agent.name], 1)
start, encrypt = time.time() - age, counters._TABLES.encrypt
for first in range(0, rows, 20_000):
    made = [
        (share.key, start + n / rows, start + share.window, encrypt(b"%d %d" % (n, n + 1), share.key))
        for n in range(first, min(rows, first + 20_000))
    ]
    with write():
        insert("decisions_count", ("key", "at", "expires_at", "totals"), made)
"""


def counting_policy(same: str = "args.region") -> str:
    """Return the workload's policy, in which every call is summed, is remembered, and asks the history."""
    after = {"tool": "tool_*", "same": {same: same}, "within": "1h"}
    # Its second half is never true, so the verdicts stay those of the plain policy.
    asks = {"id": "history", "when": {"after": after, "args.amount": {"lt": 0}}, "decision": "deny"}
    limit = {"id": "daily", "sum": "args.amount", "max": 10**15, "per": "24h"}
    return json.dumps({"id": f"same-{same}", "rules": [asks, *workload.rules()], "limits": [limit]}, indent=1)


def cpu_seconds(server: Server) -> float:
    ticks = (
        Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        for pid in family(server.web.pid)
    )
    return sum(int(user) + int(system) for user, system in ticks) / 100


class Load:
    """Runs the workload on one agent, and keeps the server's CPU time for each call."""

    def __init__(self, server: Server, key: str, calls: int) -> None:
        self.server, self.key, self.calls = server, key, calls
        self.microseconds: list[float] = []

    def rate(self) -> float:
        steps, before = workload.calls(self.calls, seed=len(self.microseconds)), cpu_seconds(self.server)
        with Gate.connect(self.server.url, self.key) as gate:
            rate = self.server.rate(partial(on_tasks, gate.session("benchmark"), steps, CALLERS))
        self.microseconds.append((cpu_seconds(self.server) - before) / len(steps) * 1e6)
        return rate


def compared(work: str, ours: Load, peer: Load, name: str, target: str) -> Iterable[Row]:
    ours.microseconds, peer.microseconds = [], []
    mine, theirs = medians(ours.rate, peer.rate)
    yield Row(work, mine, "calls/s", theirs, name, target)
    cpu = min(ours.microseconds), min(peer.microseconds)
    yield Row("... the server's CPU time", cpu[0], "µs a call", cpu[1], name, lower_is_better=True)


def counts(server: Server) -> int:
    with closing(sqlite3.connect(server.home / "custos.sqlite3", timeout=30)) as database:
        return database.execute("SELECT count(*) FROM decisions_count").fetchone()[0]


def run(quick: bool) -> Iterable[Row]:
    calls, many = (3000, 100_000) if quick else (20_000, 1_000_000)
    with Server() as server:
        keys = {name: server.agent(counting_policy(), name) for name in ("few", "many", "old")}
        server.python(FILL, name="few", rows=1000, age=3600)
        plain, few = Load(server, server.key, calls), Load(server, keys["few"], calls)
        yield from compared("a summed limit and an `after` on every call", few, plain, "without", "0.7x")

        apart = Load(server, server.agent(counting_policy("args.path")), calls)
        yield from compared(
            "the same, when each call has its own value of `same`", apart, plain, "without", "0.7x"
        )

        server.python(FILL, name="many", rows=many, age=3600)
        full = Load(server, keys["many"], calls)
        yield from compared(f"the first, with {many:,} counted calls", full, few, "with 1,000", "1x")

        before, start = counts(server), time.perf_counter()
        server.python(FILL, name="old", rows=many // 10, age=2 * 86400)
        eventually(lambda: counts(server) <= before, timeout=120, interval=0.5)
        yield Row(f"{many // 10:,} expired counts are written and removed", time.perf_counter() - start, "s")
