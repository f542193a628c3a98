"""The policy editor over HTTP: checking as you type, previews, exact replay, and the input log's cost."""

import asyncio
import re
import tempfile
import time
from collections.abc import Iterable
from functools import partial

import httpx

from benchmarks.harness import Row, best_seconds
from tests.support.instance import Instance, eventually

CALLERS = 64
TOOLS = 100


def policy(name: str, rules: int, limit: int = 500) -> str:
    return f"version: 1\nid: {name}\nrules:\n" + "".join(
        f"  - id: rule-{n}\n    when: {{tool: tool_{n}, args.amount: {{lte: {limit}}}}}\n"
        "    decision: allow\n"
        for n in range(rules)
    )


class Admin:
    def __init__(self, instance: Instance) -> None:
        self.http = httpx.Client(base_url=instance.url, timeout=120, trust_env=False, follow_redirects=True)
        self.http.get(instance.login_link(instance.user("admin")))
        [token] = re.findall(r'data-csrf="(\w+)"', self.http.get("/policies/").text)
        self.http.headers["X-CSRFToken"] = token

    def post(self, page: str, name: str, **fields: object) -> str:
        return self.http.post(f"/policies/{page}/{name}/", data=fields).raise_for_status().text

    def seconds_for(self, expected: str, page: str, name: str, **fields: object) -> float:
        """Until the worker's answer is on the page."""
        start = time.perf_counter()
        shown = self.post(page, name, **fields)
        while running := re.search(r'hx-get="([^"]+)" hx-trigger="every', shown):
            time.sleep(0.1)
            shown = self.http.get(running[1]).text
        assert expected in shown, shown
        return time.perf_counter() - start


def calls_per_second(instance: Instance, name: str, calls: int) -> float:
    async def caller(first: int) -> None:
        for n in range(first, calls, CALLERS):
            await gate.aauthorize(f"tool_{n % TOOLS}", {"amount": n % 1000, "memo": "quarterly invoice"})

    async def everyone() -> None:
        await asyncio.gather(*map(caller, range(CALLERS)))

    with instance.gate(name) as gate:
        rate = calls / best_seconds(lambda: asyncio.run(everyone()), 1)
    eventually(
        lambda: instance.python("from ledger.health import health; result = not health().waiting"), 120
    )
    return rate


def run(quick: bool) -> Iterable[Row]:
    calls = 3000 if quick else 100_000
    with tempfile.TemporaryDirectory() as folder, Instance(folder) as instance:
        admin = Admin(instance)
        for rules in (100, 1000) if quick else (100, 1000, 10_000):
            text = policy("typed", rules)
            took = best_seconds(partial(admin.post, "check", "typed", source=text))
            yield Row(f"check and save a draft of {rules:,} rules", took * 1000, "ms", lower_is_better=True)

        rates = {}
        for name in ("unlogged", "logged"):
            instance.publish(policy(name, TOOLS))
            if name == "logged":
                admin.post("inputs", name, days=1)
            rates[name] = calls_per_second(instance, name, calls)
            took = admin.seconds_for(
                f"{calls:,} calls", "preview", name, source=policy(name, TOOLS, 250), hours=1
            )
            yield Row(f"preview of {calls:,} {name} calls", calls / took, "calls/s")
        took = admin.seconds_for(f"{calls:,} of {calls:,}", "replay", "logged")
        yield Row(f"exact replay of {calls:,} calls", calls / took, "calls/s")
        yield Row(
            "deciding with the input log on", rates["logged"], "calls/s", rates["unlogged"], "the log off"
        )
