"""The overview page over HTTP, on a month of many agents' traffic that is written straight to the tables."""

import statistics
from collections.abc import Iterable

from benchmarks.editor import Admin, policy
from benchmarks.harness import Row, best_seconds
from benchmarks.server import Server
from tests.support.instance import eventually

# The page reads the sealer's tallies and no records. A tally to each decision is the worst that can happen.
FILL = """
import random
from datetime import timedelta
from django.utils import timezone
from approvals.models import Approval
from ledger.models import DecisionCount
from custos_base.db import insert, write

draw, now, version = random.Random(1), timezone.now(), publish(text, by=BY)[0]
with write():
    agents = Agent.objects.bulk_create(Agent(name=f"agent-{n}", policy="month") for n in range(1000))
hour = now.replace(minute=0, second=0, microsecond=0, tzinfo=None)
hours = [str(hour - timedelta(hours=n)) for n in range(hours_back)]
for first in range(0, decisions, 5000):
    rows = [
        (hours[n % len(hours)], f"agent-{n // len(hours) % 1000}", "month", f"rule-{n // len(hours) // 1000}",
         draw.choice(["allow", "allow", "deny", "needs_approval"]), 1)
        for n in range(first, first + 5000)
    ]
    with write():
        insert("ledger_tally", ("hour", "agent", "policy", "rule", "decision", "count"), rows)
for first in range(0, approvals, 500):
    rows = []
    for n in range(first, first + 500):
        at, rule = now - timedelta(hours=hours_back * (1 - n / approvals)), draw.randrange(100)
        rows.append(Approval(
            agent=agents[int(draw.paretovariate(0.3)) % 1000], call_id=str(n),
            tool=f"tool_{rule}", risk="high",
            taint="clean", policy="month", policy_hash=version.hash, rule=f"rule-{rule}", status="claimed",
            group=f"group-{rule % 10}", decision=draw.choice(["approve"] * 50 + ["deny"]), created_at=at,
            expires_at=at, decided_at=at + timedelta(seconds=draw.lognormvariate(4, 1.5)),
        ))
    with write():
        Approval.objects.bulk_create(rows)
"""
#: What the worker counted during the fill would otherwise stand for some minutes.
FORGET = "import time; from django.core.cache import cache; cache.clear(); result = time.time()"
#: Whether the worker has counted all that was written.
SUMMARISED = """
import time
from custos_site.overview import periods, summaries
result = all(
    (kept := summaries._kept(each)) and kept.at > since or not summaries._is_busy(each, time.time())
    for each in periods.PERIODS.values()
)
"""


def run(quick: bool) -> Iterable[Row]:
    full = (100_000, 10_000) if quick else (1_000_000, 100_000)
    text = policy("month", 100).replace("allow", "needs_approval")
    sizes = {"counted by the page": (10_000, 1000, 20), "counted by the worker": (*full, 29 * 24)}
    for name, (decisions, approvals, hours) in sizes.items():
        with Server() as server:
            given = {"decisions": decisions, "approvals": approvals, "hours_back": hours}
            server.python(FILL, text=text, **given)
            since = server.python(FORGET)
            eventually(lambda s=server, t=since: s.python(SUMMARISED, since=t), timeout=600, interval=1)
            get = Admin(server).http.get
            for period in "day", "month":
                times = [
                    best_seconds(lambda g=get, p=period: g(f"/?period={p}").raise_for_status(), 1)
                    for _ in range(15)
                ]
                work = f"Overview of a {period}: {decisions:,} decisions, {approvals:,} approvals, {name}"
                yield Row(work, statistics.median(times) * 1000, "ms", target="200", lower_is_better=True)
