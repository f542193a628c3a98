"""The MCP gateway's rate beside IBM's ContextForge and beside the single proxy, and its memory.

All use one upstream over HTTP that echoes its argument, and all listen on loopback. The gateway and the
proxy have a Custos server judge and record every call. ContextForge runs as one process with its defaults,
except that its rate limits are off and it may reach loopback.
"""

import asyncio
import json
import os
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import httpx

from benchmarks.harness import CACHE, Row, peer_python
from tests.mcp.support import serving
from tests.support.instance import CUSTOS, Instance, free_port

CLIENTS, SERVERS, TOOLS = 32, 10, 500
POLICY = (
    "version: 1\nid: bench\ndefault: deny\nrules:\n  - {id: echo, when: {tool: echo*}, decision: allow}\n"
)
#: `/mcp` has one tool, and `/N/mcp` has 50.
UPSTREAM = """
import os, sys
from aiohttp import web
schema = {"type": "object", "properties": {"text": {"type": "string"}}}
async def handle(request):
    asked = await request.json()
    if "id" not in asked:
        return web.Response(status=202)
    answer, headers = {}, {}
    if asked["method"] == "tools/call":
        answer["result"] = {"content": [{"type": "text", "text": asked["params"]["arguments"]["text"]}]}
    elif asked["method"] == "tools/list":
        names = ["echo", *(f"echo{n}" for n in range(0 if request.path == "/mcp" else 49))]
        tools = [{"name": name, "description": "Echoes", "inputSchema": schema} for name in names]
        answer["result"] = {"tools": tools}
    elif asked["method"] == "initialize":
        info, revision = {"name": "echo", "version": "1"}, asked["params"]["protocolVersion"]
        answer["result"] = {"protocolVersion": revision, "capabilities": {"tools": {}}, "serverInfo": info}
        headers["Mcp-Session-Id"] = os.urandom(8).hex()
    elif asked["method"] == "ping":
        answer["result"] = {}
    else:
        answer["error"] = {"code": -32601, "message": "Method not found"}
    return web.json_response({"jsonrpc": "2.0", "id": asked["id"], **answer}, headers=headers)
app = web.Application()
app.router.add_post("/{path:.*}", handle)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
"""


class Target(NamedTuple):
    url: str
    key: str


class Client:
    """An MCP client that does as little as it can, so that the gateways get the processor."""

    def __init__(self, http: aiohttp.ClientSession, target: Target) -> None:
        self.http, self.url, self.id = http, target.url, 0
        self.headers = {
            "Accept": "application/json, text/event-stream",
            "Authorization": f"Bearer {target.key}",
        }

    async def start(self) -> "Client":
        hello = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "b", "version": "1"},
        }
        await self.ask("initialize", hello)
        self.headers["MCP-Protocol-Version"] = "2025-11-25"
        await self.ask("notifications/initialized", {})
        listing = json.loads((await self.ask("tools/list", {})).rpartition(b"data:")[2])
        self.tools = [tool["name"] for tool in listing["result"]["tools"]]
        return self

    async def ask(self, method: str, params: dict[str, Any]) -> bytes:
        self.id += 1
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        message |= {} if method.startswith("notifications/") else {"id": self.id}
        async with self.http.post(
            self.url, json=message, headers=self.headers, raise_for_status=True
        ) as reply:
            if id := reply.headers.get("Mcp-Session-Id"):
                self.headers["Mcp-Session-Id"] = id
            return await reply.read()

    async def call(self) -> None:
        name = self.tools[self.id * 51 % len(self.tools)]
        reply = await self.ask("tools/call", {"name": name, "arguments": {"text": "the parcel"}})
        assert b"the parcel" in reply, reply


async def rates(targets: dict[str, Target], seconds: float, rounds: int) -> dict[str, float]:
    """Each target's median calls a second. They take turns, so noise falls on all alike."""

    async def rate(clients: list[Client], seconds: float) -> float:
        async def work(client: Client) -> int:
            done = 0
            while time.perf_counter() - start < seconds:
                await client.call()
                done += 1
            return done

        start = time.perf_counter()
        return sum(await asyncio.gather(*map(work, clients))) / (time.perf_counter() - start)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1)) as http:
        groups = {
            name: [await Client(http, target).start() for _ in range(CLIENTS)]
            for name, target in targets.items()
        }
        assert len(groups["ten"][0].tools) == TOOLS
        for clients in groups.values():
            await rate(clients, 0.5)
        taken = [{name: await rate(each, seconds) for name, each in groups.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in taken) for name in targets}


async def come_and_go(target: Target, count: int) -> None:
    """Each client shakes hands, lists and calls. Every other one leaves without ending its session."""

    async def visit(http: aiohttp.ClientSession, turns: Iterator[int]) -> None:
        for turn in turns:
            client = await Client(http, target).start()
            await client.call()
            if turn % 2:
                (await http.delete(target.url, headers=client.headers)).release()

    async with aiohttp.ClientSession() as http:
        turns = iter(range(count))
        await asyncio.gather(*(visit(http, turns) for _ in range(8)))


def resident_mib(pid_file: Path) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", pid_file.read_text().strip()])) / 1024


def contextforge_python() -> Path:
    """ContextForge needs Python 3.12, which comes from conda-forge."""
    base = CACHE / "python3.12"
    if not (base / "bin" / "python").exists():
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", base, "-c", "conda-forge", "python=3.12"], check=True
        )
    return peer_python("contextforge", "mcp-contextforge-gateway==1.1.0", base=base / "bin" / "python")


@contextmanager
def contextforge(folder: str, upstream: str) -> Iterator[Target]:
    python, port = contextforge_python(), free_port()
    names = ("JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET", "BASIC_AUTH_PASSWORD", "PLATFORM_ADMIN_PASSWORD")
    env = {name: f"A1!{secrets.token_urlsafe(40)}" for name in (*names, "DEFAULT_USER_PASSWORD")} | {
        "HOME": folder,
        "DATABASE_URL": f"sqlite:///{folder}/contextforge.db",
        "SSRF_ALLOW_LOCALHOST": "true",
        "RATE_LIMITING_ENABLED": "false",
        "OTEL_ENABLE_OBSERVABILITY": "false",
    }
    quietly = ["sh", "-c", 'cd "$HOME" && exec "$@" 2>>contextforge.log', "sh"]
    uvicorn = [python, "-I", "-m", "uvicorn", "mcpgateway.main:app", "--host", "127.0.0.1", "--port", port]
    with serving([*quietly, *uvicorn, "--no-access-log", "--log-level", "error"], port, env) as url:
        make_token = [
            python,
            "-I",
            "-m",
            "mcpgateway.utils.create_jwt_token",
            "-u",
            "admin@example.com",
            "--admin",
        ]
        token = subprocess.check_output([*quietly, *make_token], env=env, text=True).split()[-1]
        httpx.post(
            url.replace("/mcp", "/gateways"),
            json={"name": "echo", "url": upstream, "transport": "STREAMABLEHTTP"},
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
        ).raise_for_status()
        yield Target(f"{url}/", token)


def run(quick: bool) -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        port, server = free_port(), stack.enter_context(Instance(folder))
        upstream = stack.enter_context(serving([sys.executable, "-c", UPSTREAM, port], port))
        key = server.agent(POLICY)
        env = {**os.environ, "CUSTOS_URL": server.url, "CUSTOS_KEY": key, "CUSTOS_HOME": f"{folder}/client"}

        def proxy(name: str, *options: object) -> Target:
            port, noting_pid = free_port(), ["sh", "-c", 'echo $$ >"$0"; exec "$@"', f"{folder}/{name}.pid"]
            command = [*noting_pid, *CUSTOS, "proxy", "--listen", f"127.0.0.1:{port}", *options]
            return Target(stack.enter_context(serving(command, port, env)), key)

        def gateway(name: str, urls: list[str]) -> Target:
            servers = {f"{name}{n}": {"url": url} for n, url in enumerate(urls)}
            Path(folder, f"{name}.json").write_text(json.dumps({"mcpServers": servers}))
            return proxy(name, "--config", f"{folder}/{name}.json", "--list-timeout", 60)

        many = [re.sub("/mcp$", f"/{n}/mcp", upstream) for n in range(SERVERS)]
        targets = {"one": gateway("one", [upstream]), "single": proxy("single", "--upstream", upstream)}
        targets["ten"] = gateway("ten", many)
        with contextforge(folder, upstream) as peer:
            found = asyncio.run(rates(targets | {"peer": peer}, 2 if quick else 5, 3 if quick else 5))
        yield Row(
            f"MCP gateway, {CLIENTS} clients", found["one"], "calls/s", found["peer"], "ContextForge", "20x"
        )
        work = f"MCP gateway, {SERVERS} servers and {TOOLS} tools"
        yield Row(work, found["ten"], "calls/s", found["single"], "the single proxy", "0.9x")

        visited = gateway("visited", many[:2])
        for thousands in (1, 2) if quick else (1, 2, 3):
            asyncio.run(come_and_go(visited, 1000))
            work = f"MCP gateway's memory after {thousands},000 clients came and went (2 servers, 100 tools)"
            yield Row(
                work, resident_mib(Path(folder, "visited.pid")), "MiB", target="flat", lower_is_better=True
            )
