import asyncio
import multiprocessing
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import pytest

from custos import Gate, Unavailable
from custos.errors import Unauthorized
from custos.gate.remote import LONGEST_POLL_SECONDS
from tests.agent_api.conftest import Client
from tests.gate.test_calling import never
from tests.support.instance import eventually, free_port, unique

TRANSPORTS = pytest.mark.parametrize("transport", ["websocket", "http"])


@TRANSPORTS
def test_parallel_held_calls_are_decided_one_by_one(instance, transport):
    tools = [unique("pay") for _ in range(3)]
    with (
        Gate.connect(instance.url, Client(instance).key, transport=transport) as gate,
        ThreadPoolExecutor() as pool,
    ):
        calls = [pool.submit(gate.call, tool, {"n": n}, fn=lambda n: n) for n, tool in enumerate(tools)]
        instance.vote("approve", {"args": {"n": 20}}, tool=tools[2])
        instance.vote("deny", {"comment": "not this one"}, tool=tools[0])
        assert (calls[2].result(30).result, calls[2].result().edited) == (20, True)
        assert "not this one" in calls[0].result(30).refusal
        assert not calls[1].done()
        instance.vote("approve", tool=tools[1])
        assert (calls[1].result(30).result, calls[1].result().edited) == (1, False)


def test_two_waiters_on_one_call_get_one_release(instance):
    with Gate.connect(instance.url, Client(instance).key) as gate, ThreadPoolExecutor() as pool:
        held = gate.authorize("pay", wait=0)
        waiters = [pool.submit(gate.resume, held) for _ in range(2)]
        instance.vote("approve", call_id=held.id)
        assert sorted(waiter.result(30).allowed for waiter in waiters) == [False, True]


EXPIRE = """
from django.utils import timezone
from approvals.models import Approval
Approval.objects.filter(call_id=call_id).update(expires_at=timezone.now())
"""


@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_a_call_that_ends_just_before_its_claim_has_the_status_that_the_ledger_shows(
    instance, ending, monkeypatch
):
    agent = Client(instance)
    with Gate.connect(instance.url, agent.key) as gate:
        held, ask = gate.authorize("pay", wait=0), gate._transport.ask

        def ask_too_late(request):
            if request.op == "claim" and ending == "expired":
                instance.python(EXPIRE, call_id=held.id)
            elif request.op == "claim":
                agent.post(f"calls/{held.id}/cancel").raise_for_status()
            return ask(request)

        monkeypatch.setattr(gate._transport, "ask", ask_too_late)
        instance.vote("approve", call_id=held.id)
        assert gate.resume(held).status == agent.records()[-1]["status"] == ending


@TRANSPORTS
async def test_a_cancelled_task_withdraws_its_card(instance, transport):
    tool = unique("pay")
    with Gate.connect(instance.url, Client(instance).key, transport=transport) as gate:
        task = asyncio.create_task(gate.acall(tool, fn=never))
        await asyncio.to_thread(eventually, lambda: instance.pending(tool=tool))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert instance.pending(tool=tool) == []


def test_ctrl_c_withdraws_the_card(instance):
    tool = unique("pay")
    code = f"""
import custos, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
custos.Gate.connect().call({tool!r}, fn=lambda: print("ran"))
"""
    env = instance.env | {"CUSTOS_URL": instance.url, "CUSTOS_KEY": Client(instance).key + "\n"}
    with subprocess.Popen(
        [sys.executable, "-c", code], env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as agent:
        eventually(lambda: instance.pending(tool=tool))
        agent.send_signal(signal.SIGINT)
        assert agent.communicate(timeout=30)[0] == b""
    assert instance.pending(tool=tool) == []


def test_a_held_call_and_its_waiter_survive_kill_9(own_instance):
    key, runs = Client(own_instance).key, []
    with Gate.connect(own_instance.url, key, timeout=1) as gate, ThreadPoolExecutor() as pool:
        call = pool.submit(gate.call, "pay", {"n": 1}, fn=lambda n: runs.append(n))
        eventually(own_instance.pending)
        own_instance.kill()
        with pytest.raises(Unavailable):
            gate.call("read", fn=never)
        own_instance.start()
        own_instance.vote("approve")
        assert call.result(60).allowed and runs == [1]


@TRANSPORTS
def test_no_tool_runs_without_an_answer(instance, transport):
    with pytest.raises(Unavailable, match="refused|failed"):
        Gate.connect(f"http://127.0.0.1:{free_port()}", "key", timeout=0.5, transport=transport).call(
            "read", fn=never
        )
    with pytest.raises(Unauthorized):
        Gate.connect(instance.url, "wrong", transport=transport).call("read", fn=never)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_opens_its_own_connection(instance):
    with Gate.connect(instance.url, Client(instance).key) as gate:
        assert gate.call("read")
        child = multiprocessing.get_context("fork").Process(
            target=lambda: sys.exit(0 if gate.call("read") else 1)
        )
        child.start()
        child.join(30)
        assert child.exitcode == 0 and gate.call("read")


def test_a_process_that_ends_right_after_its_call_still_records_the_outcome(instance):
    agent = Client(instance)
    code = """
import custos, multiprocessing
def work():
    custos.Gate.connect().call("read", fn=lambda: 1)
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join()
work()
"""
    subprocess.run(
        [sys.executable, "-c", code],
        env=instance.env | {"CUSTOS_URL": instance.url, "CUSTOS_KEY": agent.key},
        check=True,
    )
    assert len(agent.records(type="outcome")) == 2


@TRANSPORTS
async def test_a_cancellation_that_overtakes_its_call_still_withdraws_the_card(instance, transport):
    agent = Client(instance)
    with Gate.connect(instance.url, agent.key, transport=transport) as gate:
        # The server parses and judges large arguments aside, while small requests go ahead.
        task = asyncio.create_task(gate.acall("pay", {"rows": list(range(20_000))}, fn=never))
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    eventually(agent.records)
    assert instance.pending(agent=agent.name) == []


@TRANSPORTS
async def test_held_calls_do_not_use_up_the_loops_threads(instance, transport):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    with Gate.connect(instance.url, Client(instance).key, transport=transport) as gate:
        held = [await gate.aauthorize("pay", {"n": n}, wait=0) for n in range(40)]
        waiting = [asyncio.create_task(gate.aresume(each)) for each in held]
        await asyncio.sleep(0)
        assert await asyncio.wait_for(gate.acall("read"), LONGEST_POLL_SECONDS - 5)
        for each in held:
            await gate.acancel(copy(each))
        assert {result.status for result in await asyncio.gather(*waiting)} == {"cancelled"}
