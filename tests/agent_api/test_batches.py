"""Group commit when things go wrong, in process."""

import asyncio
import json
import subprocess
import sys

import pytest
from django.db import OperationalError, connection

from accounts.actions import add_agent
from accounts.credentials import digest
from decisions import back_pressure, batch, batch_queue
from decisions.operations import Operation
from ledger import queries
from ledger.sealing import seal_waiting
from policies.actions import publish

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def key():
    publish("version: 1\nid: open\ndefault: allow\nrules: []\n", by="admin")
    return digest(add_agent("agent", policy="open", by="admin")[1])


def asking(key, tool, deliver=print, **args):
    return Operation(
        "call", None, json.dumps({"tool": tool, "args": args}).encode(), key=key, deliver=deliver
    )


def commit(key, *tools):
    operations = [asking(key, tool) for tool in tools]
    for operation in operations:
        operation.parse()
    batch.commit(operations, back_pressure.BackPressure())
    return [operation.status for operation in operations]


def recorded():
    seal_waiting()
    return [record["tool"] for record in reversed(queries.find(agent="agent", decision="allow"))]


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(("failures", "status"), [(1, 200), (2, 503)])
def test_a_commit_that_reports_failure_doubles_and_loses_nothing(key, monkeypatch, saved, failures, status):
    real, left = connection._commit, [failures]

    def failing():
        if saved or not left[0]:
            real()
        if left[0]:
            left[0] -= 1
            raise OperationalError("the connection broke")

    monkeypatch.setattr(connection, "_commit", failing)
    assert commit(key, "a", "b") == [status, status]
    assert recorded() == (["a", "b"] if saved or status == 200 else [])


def raising(kind):
    def fail(*_):
        raise kind("unexpected")

    return fail


@pytest.mark.parametrize("kind", [ZeroDivisionError, BaseException])
def test_an_operation_that_crashes_fails_alone(key, monkeypatch, kind):
    real = batch.HANDLERS["call"]

    def crashing(state, operation):
        answer = real(state, operation)
        return raising(kind)() if operation.body.tool == "poison" else answer

    monkeypatch.setitem(batch.HANDLERS, "call", crashing)
    assert commit(key, "a", "poison", "b") == [200, 500, 200]
    assert recorded() == ["a", "b"]


def test_calls_are_refused_while_too_much_waits_to_be_sealed(key, monkeypatch):
    monkeypatch.setattr(back_pressure, "MAX_UNSEALED", 2)
    assert commit(key, "a") == [503]
    seal_waiting()
    assert commit(key, "b") == [200]


@pytest.mark.parametrize(("size", "turn"), [(10, 32), (4000, 4)])
def test_one_agents_flood_is_refused_and_another_is_served_first(key, monkeypatch, size, turn):
    other = digest(add_agent("other", policy="open", by="admin")[1])
    monkeypatch.setattr(batch_queue, "MAX_WAITING_PER_KEY", 2000)
    monkeypatch.setattr(batch_queue, "IDLE_SECONDS", 0.01)

    async def flood():
        answered = []
        flooding = [asking(key, "flood", answered.append, text="x" * size) for _ in range(2100)]
        batch_queue.BatchQueue().submit([*flooding, asking(other, "quiet", answered.append)])
        while len(answered) < 2101:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        return answered

    answered = asyncio.run(flood())
    assert [operation.status for operation in answered] == [429] * 100 + [200] * 2001
    assert [operation.key for operation in answered].index(other) == 100 + turn


def through_the_writer(key, *tools):
    """Ask one queue about each tool in turn, and return the statuses."""

    async def ask():
        queue, answered, statuses = batch_queue.BatchQueue(), asyncio.Queue(), []
        for tool in tools:
            queue.submit([asking(key, tool, answered.put_nowait)])
            statuses.append((await asyncio.wait_for(answered.get(), 20)).status)
        assert queue.backlog == 0
        await asyncio.sleep(0.1)  # The writer gives its connection back.
        return statuses

    return asyncio.run(ask())


def test_the_writer_refuses_a_batch_that_it_cannot_settle_and_goes_on(key, monkeypatch):
    def failing(operations, pressure):
        (raising(MemoryError) if operations[0].body.tool == "a" else batch.commit)(operations, pressure)

    monkeypatch.setattr(batch_queue, "IDLE_SECONDS", 0.01)
    monkeypatch.setattr(batch_queue, "commit", failing)
    assert through_the_writer(key, "a", "b") == [500, 200]
    assert recorded() == ["b"]


def test_broken_tracing_costs_no_answer(key, monkeypatch):
    monkeypatch.setattr(batch_queue, "IDLE_SECONDS", 0.01)
    monkeypatch.setattr(batch_queue.meter, "trace", raising(RuntimeError))
    assert through_the_writer(key, "a", "b") == [200, 200]
    assert recorded() == ["a", "b"]


def test_a_process_whose_writer_cannot_go_on_says_so_and_exits():
    program = """
import asyncio, django
django.setup()
from decisions.batch_queue import BatchQueue
BatchQueue._take = lambda _: 1 / 0

async def serve():
    BatchQueue()
    await asyncio.sleep(30)

asyncio.run(serve())
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 1
    assert "can't record decisions any more" in ended.stderr and "ZeroDivisionError" in ended.stderr
