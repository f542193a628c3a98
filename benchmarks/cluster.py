"""What a second daphne and a second worker add, on PostgreSQL and Redis of our own.

Everything shares this machine's cores, load included. Needs PostgreSQL, `redis-server` and `wrk`.
"""

import copy
import os
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psycopg

from benchmarks import load, workload
from benchmarks.harness import Row, percentile
from benchmarks.server import Server
from tests.support.cluster import Postgres, Redis
from tests.support.instance import Instance, eventually, free_port

#: Daphnes and workers. The first is what the others are compared with.
SHAPES = ((1, 1), (2, 1), (1, 2), (2, 2))


class Cluster(Server):
    def __init__(self, postgres: str, redis: str) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        Instance.__init__(self, self._scratch.name, postgres=postgres, redis=redis)
        self._watcher = psycopg.connect(self.env["DATABASE_URL"], autocommit=True)

    def __exit__(self, *_: object) -> None:
        self._watcher.close()
        super().__exit__()

    def oldest_waiting(self) -> float | None:
        row = self._watcher.execute("SELECT recorded_at FROM ledger_waiting ORDER BY id LIMIT 1").fetchone()
        return row[0] if row else None

    @contextmanager
    def also(self, *words: Any) -> Iterator[None]:
        """One more process, once it has said that it is running."""
        running = self.log.read_text().count(" is running")
        with self.spawn(*words) as process:
            try:
                eventually(lambda: self.log.read_text().count(" is running") > running, timeout=120)
                yield
            finally:
                process.terminate()

    def way_in(self, port: int, key: str) -> "Cluster":
        """This cluster as one agent sees it through one daphne."""
        seen = copy.copy(self)
        seen.port, seen.url, seen.key = port, f"http://127.0.0.1:{port}", key
        seen.folder = Path(tempfile.mkdtemp(dir=self.folder))
        return seen


def measure(cluster: Cluster, ways: list[Cluster], drive: Callable[[Cluster], int], rounds: int) -> float:
    def together() -> int:
        with ThreadPoolExecutor() as pool:
            return sum(pool.map(drive, ways))

    return statistics.median(cluster.rate(together) for _ in range(rounds))


def run(quick: bool) -> Iterable[Row]:
    seconds, rounds, requests = 2 if quick else 6, 1 if quick else 3, load.bodies(5000)
    drives: dict[str, Callable[[Cluster], int]] = {
        "pipelined": lambda way: load.pipeline(way, way.key, requests, load.after(seconds)),
        "plain HTTP": lambda way: load.wrk(f"{way.url}/api/v1/calls", requests, seconds, way),
    }
    first: dict[str, float] = {}
    yield Row("cores shared by the servers, PostgreSQL, Redis and the load", os.cpu_count() or 0, "cores")
    with Postgres() as postgres, Redis() as redis, Cluster(postgres.url, redis.url) as cluster:
        # Two agents, because daphnes take turns on one.
        keys = [cluster.key, cluster.agent(workload.policy_text())]
        eventually(lambda: "worker is running" in cluster.log.read_text(), timeout=120)
        for daphnes, workers in SHAPES:
            with ExitStack() as more:
                ports = [cluster.port, free_port() if daphnes == 2 else cluster.port]
                if daphnes == 2:
                    more.enter_context(cluster.also("serve", "--port", ports[1]))
                if workers == 2:
                    more.enter_context(cluster.also("worker"))
                ways = [cluster.way_in(port, key) for port, key in zip(ports, keys, strict=True)]
                for name, drive in drives.items():
                    with cluster.watching_backlog() as ages:
                        rate = measure(cluster, ways, drive, rounds)
                    work = f"decisions, {name}, until sealed: {daphnes} web, {workers} worker"
                    yield Row(work, rate, "/s", first.get(name), "1 web, 1 worker")
                    yield Row("… oldest unsealed event, 99%", percentile(ages, 0.99) * 1000, "ms")
                    first.setdefault(name, rate)
