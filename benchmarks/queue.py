"""The live queue with many reviewers connected and many calls waiting.

Reviewers are sockets that speak the page's protocol, so the times end where a browser would start to draw.
"""

import asyncio
import json
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack

import httpx
from websockets.asyncio.client import ClientConnection, connect

from benchmarks.harness import Row, percentile
from custos import Gate
from tests.support.instance import Instance

REVIEWERS = 50
CALLS_PER_AGENT = 100
POLICY = """
version: 1
id: payments
rules:
  - {id: review, when: {tool: "*"}, decision: needs_approval, reason: have a look, approval: {timeout: 1h}}
"""
SIGN_IN = """
from django.test import Client
client = Client()
client.force_login(add_user(name, roles=["reviewer"], by=BY))
result = client.session.session_key
"""


def run(quick: bool) -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as folder, Instance(folder) as instance:
        policy, waiting = instance.publish(POLICY), 0
        cookies = [instance.python(SIGN_IN, name=f"reviewer-{n}") for n in range(REVIEWERS)]
        for size in (1000,) if quick else (1000, 10_000):
            keys = [instance.agent(policy) for _ in range((size - waiting) // CALLS_PER_AGENT)]
            start = time.perf_counter()
            asyncio.run(_fill(instance.url, keys))
            yield Row(
                f"holding calls, up to {size:,}", (size - waiting) / (time.perf_counter() - start), "calls/s"
            )
            waiting = size
            times = asyncio.run(_measure(instance.url, instance.agent(policy), cookies, 40 if quick else 200))
            yield from _rows(times, size)


def _rows(times: dict[str, list[float]], size: int) -> Iterator[Row]:
    targets = {"search": "", "the queue opens": "300 ms"}
    for work, seconds in times.items():
        yield Row(
            f"{work}, 95th percentile ({size:,} waiting, {REVIEWERS} reviewers)",
            percentile(seconds, 0.95) * 1000,
            "ms",
            target=targets.get(work, "100 ms") if size == 1000 else "",
            lower_is_better=True,
        )


def _mail(number: int) -> dict[str, object]:
    body = f"Hello,\n\nInvoice {number} is attached. " + "It is due at the end of the month. " * (number % 9)
    return {"to": [f"customer{number}@example.com"], "subject": f"Invoice {number}", "body": body}


async def _fill(url: str, keys: list[str]) -> None:
    for key in keys:
        with Gate.connect(url, key) as gate:
            calls = (gate.aauthorize("send_email", _mail(n), wait=0) for n in range(CALLS_PER_AGENT))
            assert {result.status for result in await asyncio.gather(*calls)} == {"pending"}


async def _card_of(socket: ClientConnection, marker: str) -> tuple[float, str]:
    while marker not in (text := str(await socket.recv())):
        pass
    return time.perf_counter(), text


async def _measure(url: str, key: str, cookies: list[str], rounds: int) -> dict[str, list[float]]:
    arrivals, releases, openings, searches = [], [], [], []
    async with AsyncExitStack() as stack:
        sockets = []
        for cookie in cookies:
            headers = {"Cookie": f"custos_session={cookie}"}
            opening = connect(
                f"ws{url[4:]}/approvals/live", origin=url, additional_headers=headers, proxy=None
            )
            sockets.append(await stack.enter_async_context(opening))
            await sockets[-1].send('{"type": "hello", "filters": {}}')
            await sockets[-1].recv()
        http = await stack.enter_async_context(httpx.AsyncClient(base_url=url, trust_env=False))
        http.cookies.set("custos_session", cookies[0])
        gate = stack.enter_context(Gate.connect(url, key))

        await http.get("/approvals/")
        csrf = {"X-CSRFToken": http.cookies["custos_csrf"]}
        search = (await http.post("/approvals/", data={"q": "customer7"}, headers=csrf)).headers["Location"]
        for path, times in [("/approvals/", openings), (search, searches)] * 20:
            start = time.perf_counter()
            assert "data-call-id" in (await http.get(path)).text
            times.append(time.perf_counter() - start)

        for number in range(rounds):
            marker, start = f"round-{number}-marker", time.perf_counter()
            call = asyncio.create_task(gate.acall("send_email", _mail(number) | {"cc": marker}, fn=_now))
            heard = await asyncio.gather(*(_card_of(socket, marker) for socket in sockets))
            arrivals += [at - start for at, _ in heard]
            [card] = [each for each in json.loads(heard[0][1])["cards"] if marker in each["html"]]
            form = {"vote": "approve", "args_hash": re.findall(r'data-hash="(.+?)"', card["html"])[0]}
            start = time.perf_counter()
            (await http.post(f"/approvals/{card['id']}/vote/", data=form, headers=csrf)).raise_for_status()
            releases.append((await call).result - start)
    return {
        "from the call to its card at each reviewer": arrivals,
        "from the vote to the tool running": releases,
        "the queue opens": openings,
        "search": searches,
    }


async def _now(**_: object) -> float:
    return time.perf_counter()
