"""What an adapter with `pause=True` promises: across processes, one card and one execution."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from itertools import count

import httpx

from custos import Gate
from tests.adapters.inside.contract import FETCH, READ, approve, sessions
from tests.adapters.inside.fixtures import POLICY
from tests.adapters.inside.world import Model, World, call

PAYMENT = call("send_money", amount=5000)


def advance(kind, way, saved, *turns):
    """Run on a new gate. Returns the paused run or None, what ran, and what the model read."""
    Model._ids = count(os.getpid() * 1000)
    world, model = World(), Model(*turns)
    if "ledger" in way:
        gate = Gate.local(POLICY, way["ledger"], on_approve=(lambda _: True) if way.get("yes") else None)
    else:
        gate = Gate.connect(way["url"], way["key"])
    with gate:
        return kind().advance(gate, world, model, saved), world.ran, model.read


def in_another_process(*given):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(advance, *given).result()


def cards(server):
    headers = {"Authorization": f"Bearer {server['reviewer']}"}
    items = httpx.get(f"{server['url']}/api/v1/approvals", headers=headers, trust_env=False).json()["items"]
    return [item["call_id"] for item in items if item["agent"] == server["agent"]]


class PausingContract:
    def advance(self, gate, world, model, saved):
        """Run from the start, or from the bytes `saved`. Returns new bytes if the run pauses."""
        raise NotImplementedError

    def test_a_run_that_pauses_on_a_server_goes_on_in_another_process(self, server):
        kind = type(self)
        saved, ran, _ = in_another_process(kind, server, None, [FETCH, PAYMENT])
        assert saved and ran == [("fetch", "site")]
        (card,) = cards(server)

        saved, ran, _ = advance(kind, server, saved)
        assert saved and ran == [] and cards(server) == [card]

        assert approve(server, args={"amount": 7}, comment="seven is plenty").status_code == 200
        paused, ran, read = advance(kind, server, saved)
        assert (paused, ran) == (None, [("send_money", 7)])
        assert "The weather is mild." in read and "amount is 7. The reviewer's comment: seven" in read

        paused, ran, read = advance(kind, server, saved)
        assert (paused, ran, cards(server)) == (None, [], [])
        assert "already released" in read

    def test_a_run_that_pauses_on_a_local_gate_goes_on_in_its_session(self, ledger, records):
        saved, ran, _ = in_another_process(type(self), {"ledger": ledger}, None, [PAYMENT])
        assert saved and ran == []
        paused, ran, read = advance(type(self), {"ledger": ledger, "yes": True}, saved, [READ])
        assert (paused, ran) == (None, [("send_money", 5000), ("read_file", "a")])
        assert "changed this call" not in read
        assert len(records(decision="needs_approval")) == 1
        assert len(records(type="outcome", status="ok")) == 2
        assert len(set(sessions(records))) == 1

    def test_calls_with_one_id_in_two_runs_are_two_calls(self, ledger):
        for _ in range(2):
            _, ran, _ = advance(type(self), {"ledger": ledger, "yes": True}, None, [PAYMENT])
            assert ran == [("send_money", 5000)]
