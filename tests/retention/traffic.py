"""A mix of calls that writes to every table that agents and reviewers can fill."""

from collections.abc import Iterator
from datetime import timedelta

from django.db import connection
from django.utils.module_loading import autodiscover_modules, import_string

from approvals.actions import cast_vote
from approvals.grants import GrantRequest
from approvals.models import Approval, ArgsViewed
from custos.evidence.records import new_id
from custos_base.db import query
from custos_base.sweeps import SCHEDULE
from tests.agent_api.in_process import perform

DAYS = 40
POLICY = """
version: 1
id: office
tools:
  fetch: {risk: low}
  wire: {risk: high, output: trusted}
  "*": {risk: none, output: trusted}
rules:
  - {id: plain, when: {tool: [read, fetch, wire, tip]}, decision: allow}
  - {id: once, when: {tool: refund, not: {after: {tool: refund}}}, decision: allow}
  - {id: lately, when: {tool: buy, after: {tool: read, within: 1h}}, decision: allow}
  - {id: routine, when: {tool: mail}, decision: needs_approval, approval: {remember: {for: 1h}}}
  - {id: pair, when: {tool: pay}, decision: needs_approval, approval: {quorum: 2}}
limits:
  - {id: hourly, when: {tool: [read, pay]}, max: 1000000, per: 1h}
  - {id: one-tip, when: {tool: tip}, max: 1, per: session}
"""


def call(bot, tool, session="chat", id=None, **args):
    return perform(bot.secret, "call", None, {"tool": tool, "args": args, "session": session, "id": id})


def hold(bot, tool, session="chat", id=None, **args) -> Approval:
    return Approval.objects.get(agent=bot.agent, call_id=call(bot, tool, session, id, **args).id)


def approve(held, by, **options):
    held.refresh_from_db()
    return cast_vote(held.pk, "approve", by=by, args_hash=held.args_hash, **options)


def mixed(bot, ana, ben) -> Iterator[None]:
    """One conversation, which leaves nothing that must be kept for ever. It yields while calls wait."""
    session = new_id()
    bot.send("describe", tools=[{"name": "read"}])
    for tool in "read", "buy", "unknown":
        if (answer := call(bot, tool, session)).decision == "allow":
            bot.send("outcome", answer.id, status="ok")
    bot.send("call", tool="fetch", user=new_id())
    paid, granted, dropped = (
        hold(bot, tool, session, n=n, to=session) for n, tool in enumerate(["pay", "mail", "pay"])
    )
    hold(bot, "pay", session, left="to expire")
    yield
    approve(paid, ana, comment="less", args={"n": 7})
    ArgsViewed.objects.create(approval=paid, reviewer=ben, args_hash=paid.args_hash)
    approve(paid, ben, comment="fine")
    approve(granted, ana, remember=GrantRequest())
    bot.claim(paid)
    bot.claim(granted)
    bot.cancel(dropped)
    assert call(bot, "mail", session, n=1, to=session).decision == "allow"


def let_time_pass(clock) -> None:
    """Move the clock on by over half the retention time, and run every sweep that the worker has."""
    autodiscover_modules("tasks")
    for pause in timedelta(0), timedelta(hours=2), timedelta(days=DAYS * 0.6):
        clock.shift(pause)
        for name in SCHEDULE:
            import_string(name)()


def row_counts() -> dict[str, int]:
    tables = connection.introspection.table_names()
    return {table: query(f"SELECT COUNT(*) FROM {table}")[0][0] for table in tables}
