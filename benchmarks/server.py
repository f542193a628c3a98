"""An embedded server with the benchmark's policy, and a view of its sealing."""

import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

from benchmarks import workload
from tests.support.instance import Instance, eventually
from tests.support.processes import family


class Server(Instance):
    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        super().__init__(self._scratch.name, postgres="")

    def __enter__(self) -> Self:
        super().__enter__()
        self.key = self.agent(workload.policy_text())
        self.wait_until_sealed()
        return self

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._scratch.cleanup()

    def oldest_waiting(self) -> float | None:
        with closing(sqlite3.connect(self.home / "custos.sqlite3", timeout=30)) as database:
            row = database.execute("SELECT recorded_at FROM ledger_waiting ORDER BY id LIMIT 1").fetchone()
        return row[0] if row else None

    def wait_until_sealed(self) -> None:
        eventually(lambda: self.oldest_waiting() is None, timeout=600, interval=0.02)

    def rate(self, work: Callable[[], int]) -> float:
        """Operations a second, which `work` counts, until the last of their records is sealed."""
        start, count = time.perf_counter(), work()
        self.wait_until_sealed()
        return count / (time.perf_counter() - start)

    @contextmanager
    def watching_backlog(self) -> Iterator[list[float]]:
        """Ten times a second, the age of the oldest unsealed event, if there is one."""
        ages, done = [0.0], threading.Event()

        def watch() -> None:
            while not done.wait(0.1):
                if oldest := self.oldest_waiting():
                    ages.append(time.time() - oldest)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield ages
        finally:
            done.set()
            watcher.join()

    def megabytes(self) -> float:
        """Resident memory of the web process and its children."""
        pids = family(self.web.pid)
        return sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids) * 4096 / 2**20
