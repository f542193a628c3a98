"""The database's size with retention on, over rounds of steady load, and what each lasting digest costs.

One process plays the gate and the worker, so that it can move their clock. Under `tests.support.cluster` it
measures PostgreSQL, with a plain VACUUM after each round in place of autovacuum.
"""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from benchmarks.harness import Row
from tests.support.instance import Instance

SET_UP = """
import sys, time, time_machine, msgspec
sys.path.append(root)
from django.conf import settings
from django.db import connection
from accounts.actions import add_user
from accounts.credentials import digest
from custos.evidence.records import new_id
from custos_base.db import query
from decisions import pruning
from decisions.back_pressure import BackPressure
from decisions.batch import settle
from decisions.operations import Operation
from ledger import jobs, sealing
from policies.actions import publish
from tests.approvals.office import Bot
from tests.retention import traffic

clock = time_machine.travel(time.time()).start()
settings.CUSTOS_ARCHIVE_DIR, settings.CUSTOS_ARCHIVE_DAYS = folder, traffic.DAYS
pruning.REST = jobs.SCHEDULED_REST = 0
publish(traffic.POLICY, by="root")
bot = Bot("bot")
people = [add_user(name, roles=["reviewer"], by="root") for name in ("ana", "ben")]

def calls(count, body):
    for _ in range(count // 100):
        sent = [msgspec.json.encode(body()) for _ in range(100)]
        batch = [Operation("call", None, each, key=digest(bot.secret), deliver=None) for each in sent]
        for operation in batch:
            operation.parse()
        settle(batch, BackPressure())
        assert all(operation.status == 200 for operation in batch)
        sealing.drain()

def size(table=None):
    if connection.vendor == "sqlite":
        if table is None:
            return query("PRAGMA page_count")[0][0] * query("PRAGMA page_size")[0][0]
        pages = "dbstat JOIN sqlite_master USING (name)"
        return query(f"SELECT SUM(pgsize) FROM {pages} WHERE tbl_name = %s", [table])[0][0]
    query("VACUUM")
    if table is None:
        return query("SELECT pg_database_size(current_database())")[0][0]
    return query("SELECT pg_total_relation_size(%s)", [table])[0][0]
"""
ROUNDS = """
result = []
for _ in range(rounds):
    calls(count, lambda: {"tool": "read", "session": new_id()})
    for _ in range(count // 500):
        list(traffic.mixed(bot, *people))
    traffic.let_time_pass(clock)
    result.append(size())
"""
LASTING = """
calls(count, lambda: {"tool": "fetch", "session": new_id(), "id": f"order-{new_id()}"})
for _ in range(2):
    traffic.let_time_pass(clock)
if connection.vendor != "sqlite":
    query("VACUUM FULL decisions_count")  # The rounds' counts have left free space in it.
calls(count, lambda: {"tool": "tip", "session": new_id()})
rows = traffic.row_counts()
assert all(rows[table] == count for table in tables), rows
result = [size(table) / count for table in tables]
"""
TABLES = {
    "decisions_prunedid": "an id that a caller chose",
    "accounts_prunedsession": "a tainted session",
    "decisions_count": "a counter that lasts for a whole session",
}


def run(quick: bool) -> Iterable[Row]:
    count, rounds = (1000, 5) if quick else (5000, 10)
    with tempfile.TemporaryDirectory() as folder, Instance(Path(folder)) as instance:
        instance.stop()
        script = SET_UP + ROUNDS + "sizes = result\n" + LASTING + "result = sizes, result"
        sizes, lasting = instance.python(
            script,
            root=str(Path(__file__).parents[1]),
            folder=f"{folder}/archives",
            count=count,
            rounds=rounds,
            tables=list(TABLES),
        )
        store = "PostgreSQL" if instance.postgres else "SQLite"
    for number, size in enumerate(sizes, 1):
        yield Row(f"{store} after round {number} of {count:,} calls", size / 1e6, "MB", target="level")
    for what, size in zip(TABLES.values(), lasting, strict=True):
        yield Row(f"{store}, left by {what}", size, "bytes")
