"""Features through the SDK, the hook and the gateway, at a usual size and at ten times that.

    python -m benchmarks.features [WORDS]    only the cases whose names hold these words

The hook and the gateway have a local gate. The hook's time is that of its runs before and after the tool.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch
from uuid import uuid4

from benchmarks.feature_cases import CASES, Case, Json
from benchmarks.harness import Row
from benchmarks.run import line
from custos import Gate
from custos.hooks.notes import Notes
from custos.policy import starters
from tests.hook.support import Hook, stop_helpers
from tests.mcp.gateway_support import GatewayWire
from tests.mcp.support import Setup
from tests.support.instance import Instance, unique

#: It lists so many of everything, and answers any other request with the content of a file.
UPSTREAM = """
import json, sys
name, count, output = sys.argv[1:]
schema = {"type": "object", "properties": {"text": {"type": "string", "description": "What to look for"}}}
names = ["act", "find", *(f"item{n}" for n in range(int(count)))][: max(int(count), 2)]
items = [dict(name=n, uri=f"notes://{name}/{n}", description=n * 20, inputSchema=schema) for n in names]
lists = {f"{kind}/list": {kind: items} for kind in ("tools", "resources", "prompts")}
template = {"name": "any", "uriTemplate": f"notes://{name}/{{id}}"}
offers = {"tools": {}, "resources": {}, "prompts": {}}
hello = dict(protocolVersion="2025-11-25", capabilities=offers, serverInfo={"name": name, "version": "1"})
known = {**lists, "resources/templates/list": {"resourceTemplates": [template]}, "initialize": hello}
for asked in map(json.loads, sys.stdin):
    if "id" in asked:
        result = json.dumps(known[asked["method"]]) if asked["method"] in known else open(output).read()
        print(f'{{"jsonrpc":"2.0","id":{json.dumps(asked["id"])},"result":{result}}}', flush=True)
"""


class Client:
    """A new session under a case's policy. `call` says whether the tool ran."""

    def __init__(self, case: Case, n: int, folder: Path) -> None:
        own = case.policy and json.dumps({"id": unique("p"), "default": "allow", **case.policy(n)}, indent=0)
        self.policy, self.folder = own or starters()["coding-agent"], folder
        self.workspace = str(folder / "project")
        subprocess.run(["git", "init", "--quiet", self.workspace], check=True)


class SdkClient(Client):
    def __init__(self, case: Case, n: int, folder: Path, server: Instance | None) -> None:
        super().__init__(case, n, folder)
        (file := folder / "policy.yaml").write_text(self.policy)
        self.gate = server.gate(self.policy) if server else Gate.local(file, folder / "ledger.jsonl")
        self.close = self.gate.close

    def call(self, tool: str, args: Json, output: Any, session: str = "main", **options: Any) -> bool:
        context = {"workspace": self.workspace, "cwd": self.workspace, "home": "/home/dev"}
        gate = self.gate.session(session, context=context)
        if permit := gate.authorize(tool, args, wait=0, **options):
            gate.finish(permit, output)
            permit.masked(output)
        return permit.allowed


class HookClient(Client):
    def __init__(self, case: Case, n: int, folder: Path) -> None:
        super().__init__(case, n, folder)
        self.hook = Hook(Setup(folder, self.policy), "--wait", "0", resident=True)
        self.hook.setup.env["CLAUDE_PROJECT_DIR"] = self.workspace
        self.prompt = self.hook.prompt
        self.prompt("Start the helper")

    def call(self, tool: str, args: Json, output: Any) -> bool:
        call = {"tool_name": tool, "tool_input": args, "cwd": self.workspace}
        if self.hook.reply(self.hook.event("PreToolUse", **call)):
            return False
        self.hook.reply(self.hook.event("PostToolUse", **call, tool_response=output))
        return True

    def add_sessions(self, count: int) -> None:
        with patch.dict(os.environ, self.hook.setup.env):
            for number in range(count):
                Notes(str(number)).put("ids", [str(uuid4()) for _ in range(20)])

    def fork(self, transcript: Path) -> None:
        """Start a fork and make its first call, which looks for its parents."""
        self.hook.session = str(uuid4())
        with open(transcript, "a") as file:
            print(json.dumps({"sessionId": self.hook.session}), file=file)
        self.hook.reply(self.hook.event("SessionStart", source="fork"))
        call = {"tool_name": "act", "tool_input": {}, "transcript_path": str(transcript)}
        self.hook.reply(self.hook.event("PreToolUse", **call))

    def close(self) -> None:
        stop_helpers(self.folder)


class GatewayClient(Client):
    def __init__(self, case: Case, n: int, folder: Path) -> None:
        super().__init__(case, n, folder)
        (count, self.items), self.output = case.servers(n), folder / "output"
        self.output.write_text("{}")
        words = ["-I", "-S", "-c", UPSTREAM]
        servers = {
            name: {"command": sys.executable, "args": [*words, name, str(self.items), str(self.output)]}
            for name in (f"s{number}" for number in range(count))
        }
        self.wire = GatewayWire(Setup(folder, self.policy), servers, "--list-timeout", 60)
        self.close = self.wire.close
        self.listed("tools")

    def listed(self, kind: str, **params: str) -> list[Json]:
        page = self.wire.request(f"{kind}/list", **params)["result"]
        return page[kind] + (self.listed(kind, cursor=page["nextCursor"]) if "nextCursor" in page else [])

    def call(self, tool: str, args: Json, output: Any) -> bool:
        text = output if isinstance(output, str) else json.dumps(output)
        self.output.write_text(json.dumps({"content": [{"type": "text", "text": text}]}))
        return not self.wire.call(f"s0__{tool}", args)["result"].get("isError")


def open_client(interface: str, case: Case, n: int, folder: Path, server: Instance) -> Any:
    if interface in ("local", "server"):
        return SdkClient(case, n, folder, server if interface == "server" else None)
    return (HookClient if interface == "hook" else GatewayClient)(case, n, folder)


def milliseconds(client: Any, case: Case, n: int) -> float:
    """Return the best of three calls. Their sizes differ by one, so that no cache answers them."""
    case.prepare(client, n)
    times = []
    for size in range(n, n + 3):
        args, output, options = case.args(size), case.output(size), case.options(size)
        start = time.perf_counter()
        if case.instead:
            case.instead(client, size)
        else:
            assert client.call(case.tool, args, output, **options) == case.allowed, (case.name, size)
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def rows(cases: list[Case]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as home, Instance(home) as server:
        for case in cases:
            for interface in case.through:
                usual, times = case.usual, []
                for n in usual, 10 * usual:
                    with (
                        tempfile.TemporaryDirectory() as folder,
                        closing(open_client(interface, case, n, Path(folder), server)) as client,
                    ):
                        times.append(milliseconds(client, case, n))
                work = f"{case.name}: {10 * usual:,} ({interface})"
                yield Row(work, times[1], "ms", times[0], "usual size", lower_is_better=True)


def run(quick: bool) -> Iterator[Row]:
    """A quick run takes each case through its first interface only."""
    return rows([replace(case, through=case.through[:1]) for case in CASES] if quick else CASES)


if __name__ == "__main__":
    for row in rows([case for case in CASES if " ".join(sys.argv[1:]) in case.name]):
        print(line(row), flush=True)
