import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from custos import Gate
from custos.policy import load_policy
from tests.agent_api.conftest import POLICY
from tests.gate import test_trust
from tests.gate.test_calling import never
from tests.support.instance import CUSTOS


@pytest.fixture
def local(tmp_path):
    def local(policy=POLICY, **options):
        (tmp_path / "policy.yaml").write_text(policy.format(id="local"))
        return Gate.local(tmp_path / "policy.yaml", tmp_path / "ledger.jsonl", **options)

    return local


async def agree(call):
    return call.args == {"amount": 5}


@pytest.mark.parametrize("on_approve", [agree, lambda call: call.args == {"amount": 5}])
def test_the_callback_decides_a_held_call_and_the_ledger_replays(local, on_approve, tmp_path):
    with local(on_approve=on_approve) as gate:
        assert gate.call("pay", {"amount": 5}, fn=lambda amount: amount).result == 5
        assert asyncio.run(gate.acall("pay", {"amount": 5}, fn=lambda amount: amount)).result == 5
        assert gate.call("pay", {"amount": 6}, fn=never).status == "rejected"
    subprocess.run([*CUSTOS, "verify", "--ledger", tmp_path / "ledger.jsonl", "--replay"], check=True)


@pytest.mark.parametrize("on_approve", [None, lambda call: "no"])
def test_without_a_plain_yes_a_held_call_is_refused(local, on_approve):
    with local(on_approve=on_approve) as gate:
        assert not gate.call("pay", fn=never)


def test_a_refusal_for_lack_of_a_reviewer_says_why_one_was_needed(local):
    with local() as gate:
        assert "needs a reviewer (payments are reviewed)" in gate.call("pay", fn=never).refusal


def test_one_callback_is_no_quorum_of_two(local):
    policy = POLICY.replace("timeout: 1s", "quorum: 2")
    with local(policy, on_approve=lambda call: True) as gate:
        assert "several reviewers" in gate.call("hurry", fn=never).refusal


def test_an_approval_does_not_outlast_an_injection(local):
    def slow_yes(call):
        gate.taint("critical")
        return True

    with local(test_trust.POLICY, on_approve=slow_yes) as gate:
        gate.taint("low")
        assert gate.call("mail", {"to": "a@example.com"}, fn=never).status == "denied"


def test_another_process_sees_the_taint_and_never_imports_django(local, tmp_path):
    with local(test_trust.POLICY, session="shared") as gate:
        gate.taint("critical")
    code = """
import sys, custos
gate = custos.Gate.local("policy.yaml", "ledger.jsonl", session="shared")
print(gate.call("browse").decision, "django" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "deny False\n"


def test_a_tilde_in_the_ledgers_path_is_the_users_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with Gate.local(load_policy(POLICY.format(id="local")), "~/gate/ledger.jsonl") as gate:
        gate.taint("low")
    assert (tmp_path / "gate/ledger.jsonl").exists() and (tmp_path / "gate/ledger.state").exists()


async def test_a_callback_that_waits_blocks_no_other_call(local):
    loop, asked, answered = asyncio.get_running_loop(), asyncio.Semaphore(0), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))

    def ask(call):
        loop.call_soon_threadsafe(asked.release)
        return answered.wait(30)

    with local(on_approve=ask) as gate:
        held = asyncio.gather(gate.acall("pay"), gate.acall("pay"))
        for _ in range(2):
            await asked.acquire()
        assert await gate.acall("read")
        answered.set()
        assert all(await held)
