"""Callers that share one WebSocket, and whose requests therefore travel together."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from custos.gate import websocket

pytestmark = pytest.mark.parametrize("make_gate", ["websocket"], indirect=True)

CALLERS, CALLS = 16, 5


def on_tasks(gate, tool=dict):
    async def caller():
        return [(await gate.acall("read", fn=tool)).id for _ in range(CALLS)]

    async def together():
        return await asyncio.gather(*(caller() for _ in range(CALLERS)))

    return asyncio.run(together())


def on_threads(gate):
    def caller(_):
        return [gate.call("read", fn=dict).id for _ in range(CALLS)]

    with ThreadPoolExecutor(CALLERS) as pool:
        return list(pool.map(caller, range(CALLERS)))


@pytest.mark.parametrize("drive", [on_tasks, on_threads])
def test_each_outcome_is_sent_before_its_callers_next_call_and_waits_for_no_timer(gate, drive, monkeypatch):
    monkeypatch.setattr(websocket, "GATHER_SECONDS", 3600)
    callers = drive(gate)
    records = [(record["call_id"], record.get("type", "decision")) for record in gate.records()]
    for ids in callers:
        own = [record for record in records if record[0] in ids]
        assert own == [(id, kind) for id in ids for kind in ("decision", "outcome")]


def test_a_task_that_blocks_its_loop_does_not_keep_requests_from_the_server(gate):
    nested = []
    on_tasks(gate, lambda: nested.append(gate.check("read").decision))
    assert nested == ["allow"] * CALLERS * CALLS


def test_callers_that_gave_up_do_not_hold_the_others_back(gate, monkeypatch):
    monkeypatch.setattr(websocket, "GATHER_SECONDS", 3600)

    async def give_up_and_ask():
        asking = [asyncio.create_task(gate.acheck("read")) for _ in range(CALLERS)]
        await asyncio.sleep(0)
        for task in asking[1:]:
            task.cancel()
        await asyncio.wait(asking)
        return await gate.acheck("read")

    assert asyncio.run(give_up_and_ask()).decision == "allow"
