"""Where the proxy's local gate decides."""

import asyncio
import threading

import pytest

from custos import Gate
from custos.evidence import write_ahead
from custos.mcp import loop_gate
from custos.policy import load_policy
from tests.mcp.support import POLICY


@pytest.mark.parametrize(
    ("quick_seconds", "together", "on_the_loop"), [(1000, 1, 1), (1000, 8, 1), (0, 1, 0)]
)
async def test_only_the_first_of_a_burst_on_a_quick_disk_is_flushed_on_the_loop(
    tmp_path, monkeypatch, quick_seconds, together, on_the_loop
):
    threads = []
    monkeypatch.setattr(loop_gate, "QUICK_SECONDS", quick_seconds)
    with Gate(
        loop_gate.OnLoopTransport(load_policy(POLICY), tmp_path / "ledger.jsonl", None, "a", False)
    ) as gate:
        await gate.aauthorize("echo")
        monkeypatch.setattr(write_ahead, "flush_to_disk", lambda _: threads.append(threading.get_ident()))
        assert all(await asyncio.gather(*(gate.aauthorize("echo") for _ in range(together))))
        assert threads and threads.count(threading.get_ident()) == on_the_loop
