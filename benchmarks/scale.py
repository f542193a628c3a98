"""A full installation beside a new one: a million records, 10,000 pending calls, 1,000 connected agents."""

import asyncio
import resource
import threading
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager

from websockets.asyncio.client import connect

from benchmarks import workload
from benchmarks.gate import on_tasks
from benchmarks.harness import Row, medians
from benchmarks.server import Server
from custos import Gate

HOLDING = "version: 1\nid: holding\ndefault: needs_approval\napproval: {timeout: 2h}\nrules: []\n"
HELD_EACH = 10
ROUNDS = 5


@contextmanager
def waiting_agents(server: Server, count: int) -> Iterator[None]:
    """Agents with a socket each, all waiting for a reviewer on several calls."""
    server.publish(HOLDING)
    code = "result = [add_agent(f'waiting-{n}', policy='holding', by=BY)[1] for n in range(count)]"
    keys, ready, done = server.python(code, count=count), threading.Event(), threading.Event()

    async def hold_and_wait() -> None:
        async with AsyncExitStack() as sockets:
            for key in keys:
                url, headers = (
                    f"ws://127.0.0.1:{server.port}/api/v1/stream",
                    {"Authorization": f"Bearer {key}"},
                )
                socket = await sockets.enter_async_context(
                    connect(url, additional_headers=headers, proxy=None)
                )
                for n in range(HELD_EACH):
                    await socket.send(
                        f'{{"ref":1,"op":"call","body":{{"tool":"pay","id":"{n}","args":{{"n":{n}}}}}}}'
                    )
                    assert "needs_approval" in await socket.recv()
                    await socket.send(f'{{"ref":2,"op":"status","id":"{n}","body":{{"wait":3600}}}}')
            ready.set()
            await asyncio.to_thread(done.wait)

    agents = threading.Thread(target=asyncio.run, args=(hold_and_wait(),))
    agents.start()
    try:
        while not ready.wait(1):
            assert agents.is_alive()
        yield
    finally:
        done.set()
        agents.join()


def run(quick: bool) -> Iterable[Row]:
    records, agents = (100_000, 100) if quick else (1_000_000, 1000)
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    steps = workload.calls(20_000)
    with Server() as empty, Server() as full, waiting_agents(full, agents):
        gates = {server: Gate.connect(server.url, server.key) for server in (empty, full)}

        def rate(server: Server) -> float:
            return server.rate(lambda: on_tasks(gates[server], steps, 64))

        memory = []
        while full.python("from ledger.health import health; result = health().sealed") < records:
            rate(full)
            memory.append(full.megabytes())
        ours, peer = medians(lambda: rate(full), lambda: rate(empty), ROUNDS)
        work = f"64 callers; {records:,} records, {agents * HELD_EACH:,} pending calls, {agents:,} agents"
        yield Row(work, ours, "calls/s", peer, "a new instance", "0.8x")
        yield Row("… memory of web and worker, a quarter into the fill", memory[len(memory) // 4], "MB")
        yield Row("… and at the end", full.megabytes(), "MB", target="400")
