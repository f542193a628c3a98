"""`custos archive` and `custos verify --archive` on SQLite: size, time, memory, and the gate beside each.

    python -m benchmarks.archive --records 10000000 --folder DIR --seconds 300

keeps the installation in DIR/home, filling it only as far as it is short, and archives for a bounded time.
"""

import argparse
import math
import sqlite3
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from benchmarks import load, workload
from benchmarks.harness import Row
from benchmarks.ledger import fill
from benchmarks.run import line
from benchmarks.server import Server
from tests.support.instance import Instance


class Installation(Server):
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        Instance.__init__(self, folder, postgres="")
        self.archives = folder / "archives"

    def number(self, sql: str) -> int:
        with closing(sqlite3.connect(self.home / "custos.sqlite3", timeout=30)) as database:
            return database.execute(sql).fetchone()[0] or 0

    def size(self) -> int:
        return self.number("SELECT size FROM ledger_head")

    def archived(self) -> int:
        return self.number("SELECT MAX(stop) FROM ledger_archive")

    @contextmanager
    def without_the_hourly_verification(self) -> Iterator[None]:
        """Holds that job as another worker would, or it would be measured along with the commands."""
        self.python("from ledger import jobs; jobs.ask('verify', by='')")
        done = threading.Event()

        def claim() -> None:
            with closing(sqlite3.connect(self.home / "custos.sqlite3", timeout=30)) as database, database:
                database.execute(
                    "UPDATE ledger_job SET state = 'running', touched_at = datetime('now') "
                    "WHERE kind = 'verify' AND state IN ('queued', 'running')"
                )

        def hold() -> None:
            while not done.wait(10):
                claim()

        claim()
        threading.Thread(target=hold, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def gate_rate(self, until: Callable[[], bool]) -> float:
        """Pipelined decisions, which is the heaviest load that one client can give."""
        return self.rate(lambda: load.pipeline(self, self.key, load.bodies(5000), until))


class Command:
    """A running `custos` command. Its peak is read from /proc, as `wait4` would count this process's too."""

    def __init__(self, server: Installation, *words: object) -> None:
        self.server, self.began, self.megabytes = server, time.monotonic(), 0.0
        self.process: subprocess.Popen[bytes] = server.spawn(*words)

    def has_ended(self) -> bool:
        with suppress(OSError, IndexError):
            status = Path(f"/proc/{self.process.pid}/status").read_text()
            self.megabytes = int(status.split("VmHWM:")[1].split()[0]) / 1000
        assert not self.process.poll(), self.server.log_tail()
        return self.process.returncode is not None

    def run_for(self, seconds: float) -> float:
        """Ends it after that long, which archiving survives as it would a crash. Returns how long it ran."""
        while not self.has_ended() and time.monotonic() < self.began + seconds:
            time.sleep(0.05)
        ran = time.monotonic() - self.began
        self.process.terminate()
        self.process.wait()
        return ran


def beside_the_gate(server: Installation, label: str, words: list[object], seconds: float) -> Iterator[Row]:
    before = server.gate_rate(load.after(seconds / 2))
    command, over = Command(server, *words), load.after(seconds)

    def is_over() -> bool:
        nonlocal command
        if command.has_ended():  # On a small ledger, so that its start counts for more.
            command = Command(server, *words)
        return over()

    try:
        during = server.gate_rate(is_over)
    finally:
        command.run_for(0)
    alone = (before + server.gate_rate(load.after(seconds / 2))) / 2
    yield Row(f"{label}: the gate beside it", during, "decisions/s", alone, "the gate alone", "0.8x")


def measure(server: Installation, records: int, load_seconds: float, most_seconds: float) -> Iterator[Row]:
    server.start()
    server.key = server.agent(workload.policy_text())
    size, first = server.size(), server.archived()

    label = f"custos archive, {size - first:,} records in the database"
    words: list[object] = ["archive", server.archives, "--before", "0s"]
    yield from beside_the_gate(server, label, words, load_seconds)
    start, command = server.archived(), Command(server, *words)
    seconds = command.run_for(most_seconds)
    moved = server.archived() - start
    yield Row(f"{label}: rate alone, over {moved:,} records", moved / seconds, "records/s")
    yield Row(f"{label}: peak memory", command.megabytes, "MB", target="150 MB")
    # Only the files of the filling, in which a call is two records. The load above reports no outcomes.
    ends = {
        file: int(file.name.split("-")[-1].partition(".")[0]) + 1 for file in server.archives.glob("c*.gz")
    }
    files = [file for file, end in ends.items() if end <= records]
    per_call = sum(file.stat().st_size for file in files) / max(map(ends.__getitem__, files)) * 2
    yield Row("an archived call, with its outcome", per_call, "bytes", target="700", lower_is_better=True)

    label = f"custos verify --archive, {server.size():,} records, {server.archived():,} of them archived"
    command = Command(server, *(words := ["verify", "--archive", server.archives]))
    yield Row(f"{label}: time alone", command.run_for(math.inf), "s")
    yield Row(f"{label}: peak memory", command.megabytes, "MB", target="150 MB")
    yield from beside_the_gate(server, label, words, load_seconds)


def run_in(folder: Path, records: int, load_seconds: float, most_seconds: float = math.inf) -> Iterator[Row]:
    server = Installation(folder)
    try:
        fill(server, 1)
        if (short := records - server.size()) > 0:
            fill(server, short)
        with server.without_the_hourly_verification():
            yield from measure(server, records, load_seconds, most_seconds)
    finally:
        Instance.__exit__(server)


def run(quick: bool) -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from run_in(Path(folder), *((200_000, 20) if quick else (1_000_000, 60)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="its records are archived for good")
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=math.inf, help="archive alone for at most this long")
    parser.add_argument("--load-seconds", type=float, default=60, help="load the gate beside each command")
    options = parser.parse_args()
    for row in run_in(options.folder.absolute(), options.records, options.load_seconds, options.seconds):
        print(line(row), flush=True)


if __name__ == "__main__":
    main()
