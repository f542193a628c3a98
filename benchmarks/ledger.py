"""The server's ledger, empty and at a million records: sealing, the auditor's pages, and the commands.

It runs on SQLite, and also on PostgreSQL where CUSTOS_TEST_POSTGRES and CUSTOS_TEST_REDIS are set.
"""

import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from benchmarks import gate, workload
from benchmarks.harness import Row, best_seconds
from tests.support.instance import Instance

AGENTS, RULES, TOOLS = 64, 100, 300
START = 1_767_225_600  # 2026-01-01. A call is made every second from then on.
CALLS_PER_COMMIT, COMMITS_PER_SWEEP = 40, 32


def calls(first: int, count: int) -> Iterator[dict[str, Any]]:
    """Two events a call, with the random ids of other people's clients. Even agents are never denied."""
    from custos.evidence.records import timestamp
    from tests.ledger.events import decision, held_call, outcome

    for number in range(first, first + count):
        draw = random.Random(number)
        agent = draw.randrange(AGENTS)
        common = {
            "agent": f"agent-{agent}",
            "call_id": f"{draw.getrandbits(96):024x}-{number}" if number else "first",
            "trace_id": f"{draw.getrandbits(128):032x}" if number else "first",
            "session": f"session-{number // 20}",
        }
        if number % 5000 == 0:
            events = held_call(**common)
        else:
            verdict = "deny" if agent % 2 and number % 7 == 0 else "allow"
            rule, tool = f"rule-{draw.randrange(RULES)}", f"tool-{draw.randrange(TOOLS)}"
            call = decision(tool=tool, verdict=verdict, rule=rule, **common)
            events = (call, outcome(call))
        for event in events:
            # Each call has a salt of its own, so no two hashes are alike. That sets an archive's size.
            hashed = "result_hash" if event.get("type") == "outcome" else "args_hash"
            if number % 5000:
                event[hashed] = f"hmac-sha256:{draw.getrandbits(256):064x}"
            yield {**event, "ts": timestamp(START + number), "span_id": f"{draw.getrandbits(64):016x}"}


def seal_more(records: int) -> dict[str, float]:
    """In the installation's own process: record as the agent API does, and time only the sweeps."""
    from custos_base.commands import prepare
    from custos_base.db import write
    from ledger import recording, sealing, store
    from tests.ledger.events import POLICY_FILES

    prepare()
    recording.keep_policy(POLICY_FILES)
    before, wall, cpu, held = store.size(), 0.0, 0.0, []

    @contextmanager
    def timed_write() -> Iterator[None]:
        start = time.perf_counter()
        with write():
            yield
        held.append(time.perf_counter() - start)

    number = before // 2
    while store.size() < before + records:
        for _ in range(COMMITS_PER_SWEEP):
            with write():
                recording.record(*calls(number, CALLS_PER_COMMIT))
            number += CALLS_PER_COMMIT
        with patch.object(sealing, "write", timed_write):
            wall, cpu = wall - time.perf_counter(), cpu - time.process_time()
            sealing.seal_waiting()
            wall, cpu = wall + time.perf_counter(), cpu + time.process_time()
    sealed = store.size() - before
    return {"rate": sealed / wall, "cpu": cpu / sealed * 1e6, "held": statistics.median(held) * 1000}


def fill(instance: Instance, records: int) -> dict[str, float]:
    code = "import sys; sys.path.insert(0, root); from benchmarks.ledger import seal_more as f; result = f(n)"
    return instance.python(code, root=str(Path(__file__).parent.parent), n=records)


PAGES = {
    "newest page": "/ledger/",
    "oldest page": "/ledger/?after=-1",
    "one agent": "/ledger/?agent=agent-7",
    "agent, tool and rule together": "/ledger/?agent=agent-7&tool=tool-7&rule=rule-7",
    "four common values that never meet": "/ledger/?agent=agent-2&decision=deny&tool=tool-1&policy=office",
    "allowed or approved": "/ledger/?decision=allow",
    "newest records": "/ledger/?view=records",
    "a rare reviewer": "/ledger/?reviewer=rui",
    "the oldest trace": "/ledger/?trace_id=first",
    "the oldest session": "/ledger/?session=session-0",
    "a tool that was never called": "/ledger/?tool=none",
    "an hour on the first day": "/ledger/?since=2026-01-01T03:00&until=2026-01-01T04:00&decision=deny",
    "the oldest record": "/ledger/records/1/",
    "the oldest call's story": f"/ledger/call/?agent=agent-{random.Random(0).randrange(AGENTS)}&call=first",
    "its receipt": f"/ledger/receipt.json?agent=agent-{random.Random(0).randrange(AGENTS)}&call=first",
    "a consistency proof": "/ledger/consistency?old=777",
    "verification": "/ledger/verify/",
    "coverage": "/ledger/coverage/",
}


def pages(instance: Instance, label: str) -> Iterator[Row]:
    http = instance.http
    # Only the path: the link was made by a process that started before the server had an address.
    http.get(urlsplit(instance.login_link(instance.user("auditor"))).path)
    http.get("/ledger/").raise_for_status()
    http.post("/ledger/verify/", headers={"X-CSRFToken": http.cookies["custos_csrf"]})
    start = time.perf_counter()
    while "as they were signed" not in http.get("/ledger/verify/").text:
        assert time.perf_counter() - start < 3600, instance.log.read_text()
        time.sleep(0.5)
    yield Row(f"{label}: Verify in the worker, with index and coverage", time.perf_counter() - start, "s")
    for name, path in PAGES.items():
        seconds = best_seconds(lambda path=path: http.get(path).raise_for_status())  # type: ignore[misc]
        yield Row(f"{label}: page, {name}", seconds * 1000, "ms", target="200 ms", lower_is_better=True)


def timed(instance: Instance, label: str, *words: object) -> Iterator[Row]:
    """One `custos` command, from its start."""
    start = time.perf_counter()
    _, status, usage = os.wait4(instance.spawn(*words).pid, 0)
    assert status == 0, instance.log.read_text()
    yield Row(label, time.perf_counter() - start, "s")
    yield Row(f"{label}, peak memory", usage.ru_maxrss / 1024, "MB", target="150 MB")


def commands(instance: Instance, label: str) -> Iterator[Row]:
    for words in (["export", "out"], ["verify"], ["bundle", "out.tar.gz"], ["report", "out.csv"]):
        yield from timed(instance, f"{label}: custos {' '.join(words)}", *words)


def archiving(instance: Instance, label: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from timed(instance, f"{label}: custos archive, all of it", "archive", folder, "--before", "0s")
        files = sorted(Path(folder).iterdir())
        calls = int(files[-1].name.split("-")[-1].partition(".")[0]) / 2
        size = sum(file.stat().st_size for file in files) / calls
        yield Row(f"{label}: an archived call", size, "bytes", target="700", lower_is_better=True)
        yield from timed(instance, f"{label}: custos verify --archive", "verify", "--archive", folder)


def measure(instance: Instance, database: str, size: int, peer: float) -> Iterator[Row]:
    sample = size // 20
    fill(instance, 1)
    empty = fill(instance, sample)
    fill(instance, size - sample)
    full = fill(instance, sample)
    label = f"{database}, {size:,} records"
    for name, found in ((f"{database}, empty", empty), (label, full)):
        yield Row(f"{name}: sealing", found["rate"], "records/s", peer, "custos-mcp Gate.call", "10,000")
        yield Row(f"{name}: the worker's CPU", found["cpu"], "µs a record")
        yield Row(f"{name}: a batch's write transaction, median", found["held"], "ms")
    instance.start()
    yield from pages(instance, label)
    yield from commands(instance, label)
    yield from archiving(instance, label)


def run(quick: bool) -> Iterable[Row]:
    peer = gate.peer_rate(workload.calls(2000))
    cluster = os.environ.get("CUSTOS_TEST_POSTGRES")
    for database, url in [("SQLite", ""), *([("PostgreSQL", cluster)] if cluster else [])]:
        with tempfile.TemporaryDirectory() as folder:
            instance = Instance(folder, postgres=url)
            try:
                yield from measure(instance, database, 50_000 if quick else 1_000_000, peer)
            finally:
                instance.__exit__()
