"""`custos backup` and `custos restore`, at two sizes of ledger. Each time includes the command's start.

It runs on SQLite, or on PostgreSQL where CUSTOS_TEST_POSTGRES and CUSTOS_TEST_REDIS are set.
"""

import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from benchmarks.harness import Row
from benchmarks.ledger import fill
from tests.support.instance import Instance


@contextmanager
def unstarted() -> Iterator[Instance]:
    with tempfile.TemporaryDirectory() as folder:
        instance = Instance(folder)
        try:
            yield instance
        finally:
            instance.__exit__()


def timed(instance: Instance, label: str, *words: object) -> Iterator[Row]:
    start = time.perf_counter()
    _, status, usage = os.wait4(instance.spawn(*words).pid, 0)
    assert status == 0, instance.log.read_text()
    yield Row(label, time.perf_counter() - start, "s")
    yield Row(f"{label}: peak memory", usage.ru_maxrss / 1024, "MB", target="flat")


def measure(source: Instance, label: str) -> Iterator[Row]:
    (passphrase := source.folder / "passphrase").write_text(os.urandom(16).hex())
    file = source.folder / "backup"
    for kind, options in ("", []), (", encrypted", ["--passphrase-file", passphrase]):
        yield from timed(source, f"{label}: backup{kind}", "backup", file, *options)
        with unstarted() as target:
            yield from timed(target, f"{label}: restore{kind}", "restore", file, *options)
        size = file.stat().st_size
        file.unlink()
    yield Row(f"{label}: the file", size / 2**20, "MB")


def run(quick: bool) -> Iterable[Row]:
    with unstarted() as source:
        database, filled = "PostgreSQL" if source.postgres else "SQLite", 0
        for size in (2_000, 20_000) if quick else (20_000, 200_000):
            fill(source, size - filled)
            filled = size
            yield from measure(source, f"{database}, {size:,} records")
