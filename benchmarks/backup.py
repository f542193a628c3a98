"""`custos backup` and `custos restore`, at two sizes of ledger. Each time includes the command's start.

It runs on SQLite, or on PostgreSQL where CUSTOS_TEST_POSTGRES and CUSTOS_TEST_REDIS are set.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from benchmarks.harness import Row
from benchmarks.ledger import fill, timed
from tests.support.instance import Instance


@contextmanager
def unstarted() -> Iterator[Instance]:
    with tempfile.TemporaryDirectory() as folder:
        instance = Instance(folder)
        try:
            yield instance
        finally:
            instance.__exit__()


def measure(source: Instance, label: str) -> Iterator[Row]:
    (passphrase := source.folder / "passphrase").write_text(os.urandom(16).hex())
    file = source.folder / "backup"
    for kind, options in ("", []), (", encrypted", ["--passphrase-file", passphrase]):
        yield from timed(source, f"{label}: backup{kind}", "backup", file, *(options or ["--unencrypted"]))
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
