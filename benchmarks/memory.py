"""The memory of an MCP proxy with a local gate, over many calls."""

import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from benchmarks.harness import Row
from benchmarks.proxy import SCANNING, Client, request
from tests.support.instance import CUSTOS

AT_ONCE = 20


def run(quick: bool) -> Iterable[Row]:
    total, line = 10_000 if quick else 100_000, request(200)
    burst = b"".join(line.replace(b'"id":1', b'"id":%d' % n) for n in range(AT_ONCE))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy.yaml").write_text(SCANNING)
        with closing(Client([*CUSTOS, "proxy", "--policy", "policy.yaml", "--"], folder)) as client:
            for done in range(AT_ONCE, total + 1, AT_ONCE):
                assert all(client.call(b"" if n else burst) > 0 for n in range(AT_ONCE))
                if done in (total // 10, total):
                    pages = int(Path(f"/proc/{client.process.pid}/statm").read_text().split()[1])
                    yield Row(
                        f"proxy and local gate, after {done:,} calls",
                        pages * 4096 / 2**20,
                        "MB",
                        target="flat",
                    )
