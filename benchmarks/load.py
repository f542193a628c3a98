"""Under load: pipelined decisions beside OPA, plain HTTP beside bare daphne, and noisy neighbours."""

import json
import multiprocessing
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from websockets.sync.client import ClientConnection, connect

from benchmarks import workload
from benchmarks.harness import Row, medians, percentile, program
from benchmarks.server import Server
from custos import Gate
from tests.support.instance import eventually, free_port

FRAME, WINDOW = 128, 512
EMPTY_HANDLER = """
async def application(scope, receive, send):
    await receive()
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"{}"})
"""
WRK_SCRIPT = """
local requests, turn = {}, 0
function init(args)
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {Authorization = "Bearer " .. args[2]}, body)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""


def bodies(count: int) -> list[dict[str, Any]]:
    return [{"tool": tool, "args": args} for tool, args in workload.calls(count)]


def rego() -> str:
    """The same rules. No two share a tool, so their order does not matter and OPA can index them."""
    tests = {"prefix": "startswith(input.{}, {})", "lt": "input.{} < {}", "in": "input.{} in {}"}
    lines = ["package gate", 'default decision := "deny"']
    for rule in workload.rules():
        when = dict(rule["when"])
        body = [f"input.tool == {json.dumps(when.pop('tool'))}"]
        body += [
            tests[op].format(path, json.dumps(value))
            for path, test in when.items()
            for op, value in test.items()
        ]
        lines.append(f"decision := {json.dumps(rule['decision'])} if {{ {'; '.join(body)} }}")
    return "\n".join(lines)


@contextmanager
def serving(command: list[Any], url: str, folder: Path) -> Iterator[None]:
    def is_up() -> bool:
        try:
            return bool(httpx.get(url, trust_env=False))
        except httpx.TransportError:
            return False

    with (
        open(folder / "peer.log", "wb") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as peer,
    ):
        try:
            eventually(is_up)
            yield
        finally:
            peer.terminate()


def wrk(url: str, requests: list[dict[str, Any]], seconds: int, server: Server) -> int:
    """How many requests 64 connections get answered."""
    (server.folder / "script.lua").write_text(WRK_SCRIPT)
    (server.folder / "bodies").write_text("\n".join(map(json.dumps, requests)))
    command = [
        program("wrk"),
        "-t1",
        "-c64",
        f"-d{seconds}s",
        "-s",
        "script.lua",
        url,
        "--",
        "bodies",
        server.key,
    ]
    report = subprocess.check_output(command, cwd=server.folder, text=True)
    assert "Non-2xx" not in report, report
    return int(re.findall(r"(\d+) requests in", report)[0])


def open_stream(server: Server, key: str) -> ClientConnection:
    url, headers = f"ws://127.0.0.1:{server.port}/api/v1/stream", {"Authorization": f"Bearer {key}"}
    return connect(url, additional_headers=headers, compression=None, proxy=None)


def pipeline(server: Server, key: str, requests: list[dict[str, Any]], until: Callable[[], bool]) -> int:
    """Keep a window of decisions in flight on one WebSocket, and return how many were answered."""
    lines = [
        json.dumps({"ref": n, "op": "call", "body": body}, separators=(",", ":"))
        for n, body in enumerate(requests)
    ]
    frames = [
        "\n".join(lines[start : start + FRAME]).encode() for start in range(0, len(lines) - FRAME, FRAME)
    ]
    sent = answered = 0
    with open_stream(server, key) as socket:
        while (more := not until()) or answered < sent:
            while more and sent - answered < WINDOW:
                socket.send(frames[sent // FRAME % len(frames)])
                sent += FRAME
            answered += socket.recv(30, decode=False).count(b'"status":200')
    return answered


def after(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end


def beside_opa(server: Server, requests: list[dict[str, Any]], seconds: int) -> Iterable[Row]:
    (server.folder / "gate.rego").write_text(rego())
    address = f"127.0.0.1:{free_port()}"
    flags = [
        "--addr",
        address,
        "--skip-version-check",
        "--log-level",
        "error",
        "--set",
        "decision_logs.console=true",
    ]
    url, inputs = f"http://{address}/v1/data/gate/decision", [{"input": request} for request in requests]
    with (
        serving([program("opa"), "run", "--server", *flags, "gate.rego"], url, server.folder),
        server.watching_backlog() as ages,
    ):
        ours, peer = medians(
            lambda: server.rate(lambda: pipeline(server, server.key, requests, after(seconds))),
            lambda: wrk(url, inputs, seconds, server) / seconds,
        )
    yield Row(
        "decisions alone, pipelined, until sealed", ours, "/s", peer, "OPA, decision log on", "1x; floor 0.7x"
    )
    yield Row("… oldest unsealed event, 99%", percentile(ages, 0.99) * 1000, "ms", target="1,000")


def beside_daphne(server: Server, requests: list[dict[str, Any]], seconds: int) -> Row:
    (server.folder / "empty.py").write_text(EMPTY_HANDLER)
    port = free_port()
    url = f"http://127.0.0.1:{port}/"
    command = [sys.executable, "-m", "daphne", "-v0", "-b", "127.0.0.1", "-p", str(port), "empty:application"]
    with serving(command, url, server.folder):
        ours, peer = medians(
            lambda: server.rate(lambda: wrk(f"{server.url}/api/v1/calls", requests, seconds, server)),
            lambda: wrk(url, requests, seconds, server) / seconds,
        )
    return Row("plain HTTP, 64 connections, until sealed", ours, "/s", peer, "daphne, empty handler", "0.7x")


def beside_a_neighbour(
    server: Server, what: str, noise: Callable[[Callable[[], bool]], object], seconds: int
) -> Iterable[Row]:
    """The neighbour has a process of its own, so that only the server's delay is counted."""
    times, over = [], after(seconds)
    neighbour = multiprocessing.get_context("fork").Process(target=noise, args=(over,))
    neighbour.start()
    with Gate.connect(server.url, server.key) as gate:
        gate.check("tool_4")
        while not over():
            # A pause between calls, or the calls of the quiet moments would outnumber the delayed ones.
            time.sleep(0.01)
            start = time.perf_counter()
            gate.authorize("tool_4")
            times.append((time.perf_counter() - start) * 1000)
    neighbour.join()
    assert neighbour.exitcode == 0
    yield Row(f"one caller while another agent sends {what}, median", percentile(times, 0.5), "ms")
    yield Row("… 99%", percentile(times, 0.99), "ms")


def neighbours(server: Server, requests: list[dict[str, Any]], seconds: int) -> Iterable[Row]:
    other = server.agent("benchmark")
    yield from beside_a_neighbour(server, "a flood", partial(pipeline, server, other, requests), seconds)
    rows = [{"id": n, "price": n / 4, "name": "row"} for n in range(380_000)]
    stout = [{"tool": "tool_4", "args": {"rows": rows[:1500]}}] * 2 * FRAME
    yield from beside_a_neighbour(
        server, "a flood of 60 KB calls", partial(pipeline, server, other, stout), seconds
    )
    server.wait_until_sealed()
    for what, args in (("text", {"text": "x" * 16_000_000}), ("small objects", {"rows": rows})):
        body = json.dumps({"tool": "tool_4", "args": args}, separators=(",", ":")).encode()

        def post(over: Callable[[], bool], body: bytes = body) -> None:
            while not over():
                server.api(other, "POST", "calls", content=body).raise_for_status()

        def stream(over: Callable[[], bool], body: bytes = body) -> None:
            with open_stream(server, other) as socket:
                while not over():
                    socket.send(b'{"ref":1,"op":"call","body":%s}' % body)
                    assert b'"status":200' in socket.recv(30, decode=False)

        for way, noise in (("HTTP", post), ("a WebSocket", stream)):
            yield from beside_a_neighbour(server, f"16 MiB of {what} over {way}", noise, seconds)


def run(quick: bool) -> Iterable[Row]:
    seconds, requests = 3 if quick else 8, bodies(5000)
    with Server() as server:
        yield from beside_opa(server, requests, seconds)
        yield beside_daphne(server, requests, seconds)
        yield from neighbours(server, requests, seconds)
