"""The least that a server can cost on this stack: `custos serve` and its worker, with no policy and no check.

What is left of a call is its JSON, its hashes, daphne, and the statements and flush of one transaction.
Run as a program, it is that server, or a proxy that asks it with as little work.
"""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from msgspec import json, to_builtins
from websockets.asyncio.client import ClientConnection, connect

from benchmarks import workload
from benchmarks.server import Server
from custos.call import Actor, Call
from custos.evidence.records import new_id
from custos.evidence.signing import Signer
from custos.lifecycle import events
from custos.policy import Verdict
from custos.protocol.canonical import salted, sorted_json
from custos.protocol.requests import Outcome

PROGRAM = [sys.executable, "-P", "-m", "benchmarks.server_floor"]
ENV = {"PYTHONPATH": os.path.dirname(os.path.dirname(__file__))}
SALT = bytes(16)
_CALL, _ALLOW = Call("tool_1", session=new_id()), Verdict("allow", "r1", "allowed by rule r1", "tool_1", {})
DECISION = to_builtins(
    events.decision_event(
        _CALL, b"", _ALLOW, policy=None, actor=Actor("agent"), taint="clean", salt=SALT, point="server"
    )
)
OUTCOME = to_builtins(
    events.outcome_event(Outcome("ok"), actor_id="agent", call_id="", trace_id=new_id(), salt=SALT)
)


class BareServer(Server):
    def spawn(self, *words: Any) -> subprocess.Popen[bytes]:
        with open(self.log, "ab") as log:
            command = [*PROGRAM, *map(str, words)]
            return subprocess.Popen(command, env=self.env | ENV, cwd=self.folder, stdout=log, stderr=log)


def _serve() -> None:
    from custos.cli.main import main
    from custos_base.db import insert, marks, query, write
    from custos_site import asgi
    from ledger.recording import record

    sign, writer = Signer(bytes(32)).sign_as_text, ThreadPoolExecutor(1)

    def settle(frame: bytes) -> bytes:
        calls, outcomes = json.decode(frame)
        ids = [each["id"] for each in calls + outcomes]
        with write():
            query("SELECT agent_id FROM accounts_agentkey WHERE digest = %s", [""])
            sql = f"SELECT * FROM decisions_call WHERE agent_id = 1 AND call_id IN ({marks(len(ids))})"
            rows = [row[0] for row in query(sql, ids)]
            record(
                *(OUTCOME | {"call_id": o["id"], "result_hash": salted(SALT, SALT)} for o in outcomes),
                *(DECISION | {"call_id": c["id"], "args_hash": salted(SALT, sorted_json(c))} for c in calls),
            )
            columns = ("agent_id", "call_id", "content", "answer", "outcome")
            insert("decisions_call", columns, [(1, each["id"], "c" * 32, bytes(250), "") for each in calls])
            if rows:
                query(f"UPDATE decisions_call SET outcome = '0 ok' WHERE id IN ({marks(len(rows))})", rows)
        return json.encode([sign(SALT) if each["token"] else each["id"] for each in calls])

    async def stream(_: Any, receive: Any, send: Any) -> None:
        await receive()
        await send({"type": "websocket.accept"})
        while frame := (await receive()).get("bytes"):
            answers = await asyncio.get_running_loop().run_in_executor(writer, settle, frame)
            await send({"type": "websocket.send", "bytes": answers})

    asgi.agent_stream = stream
    main()


def _connect(url: str) -> connect:
    return connect(f"{url.replace('http', 'ws')}/api/v1/stream", compression=None, proxy=None)


async def _ask(server: ClientConnection, calls: list[Any], outcomes: list[Any]) -> Any:
    await server.send(json.encode([calls, [{"id": each["id"]} for each in outcomes]]))
    return json.decode(await server.recv(decode=False))


def on_tasks(url: str, steps: list[workload.Step], callers: int) -> int:
    """Send each round of all callers in one frame, with the outcomes of the round before."""

    async def work() -> None:
        async with _connect(url) as server:
            calls: list[Any] = []
            for start in range(0, len(steps) + callers, callers):
                asked = steps[start : start + callers]
                ran, calls = calls, [{"id": new_id(), "call": step, "token": False} for step in asked]
                await _ask(server, calls, ran)

    asyncio.run(work())
    return len(steps)


async def _relay(command: list[str]) -> None:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as upstream:
        assert upstream.stdin and upstream.stdout
        async with _connect(os.environ["CUSTOS_URL"]) as server:
            for line in sys.stdin.buffer:
                calls = [{"id": new_id(), "call": json.decode(line), "token": True}]
                await _ask(server, calls, [])
                upstream.stdin.write(line)
                upstream.stdin.flush()
                sys.stdout.buffer.write(upstream.stdout.readline())
                sys.stdout.buffer.flush()
                await _ask(server, [], calls)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        _serve()
    else:
        asyncio.run(_relay(sys.argv[2:]))
