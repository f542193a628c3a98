"""A policy with a rule for each kind of approval, and an agent that asks under it as the agent API would."""

import json
import time
from contextlib import nullcontext
from datetime import timedelta
from typing import NamedTuple
from unittest import mock

from django.utils import timezone

from accounts.actions import add_agent
from approvals.models import Approval
from approvals.transitions import as_hold
from custos.evidence.records import new_id
from custos.lifecycle import holds
from custos.protocol.answers import Decided
from decisions.agent_state import AgentState
from ledger.models import Waiting
from tests.agent_api.in_process import perform

POLICY = """
version: 1
id: office
tools:
  send_email: {risk: high, targets: [to, cc], output: trusted}
  fetch: {risk: low}
  "*": {risk: medium, output: trusted}
rules:
  - {id: never, when: {tool: pay, args.amount: {gt: 100000}}, decision: deny, reason: far too much}
  - id: large
    when: {tool: pay, args.amount: {gt: 1000}}
    decision: needs_approval
    reason: two people sign off large payments
    approval: {group: finance, quorum: 2, escalate: {after: 5m, group: leads}}
  - {id: cap, when: {tool: search, args.limit: {gt: 100}}, decision: transform, set: {args.limit: 100}}
  - {id: keep-keys, when: {tool: delete, args.path: keys}, decision: deny}
  - {id: soft, when: {tool: delete}, decision: redirect, to: trash}
  - {id: four-eyes, when: {tool: deploy}, decision: needs_approval, approval: {not_owner: true}}
  - {id: pair, when: {tool: migrate}, decision: needs_approval, approval: {quorum: 2}}
  - id: routine
    when: {tool: [send_email, fetch]}
    decision: needs_approval
    approval: {remember: {for: 1h, uses: 3}}
  - {id: rest, when: {tool: "*"}, decision: needs_approval, reason: someone should look}
"""


class Bot:
    def __init__(self, name, **options):
        self.agent, self.secret = add_agent(name, policy="office", by="root", **options)
        self.key = self.agent.keys.get()

    def send(self, kind, id=None, **body):
        return perform(self.secret, kind, id, body)

    def ask(self, tool, session="chat", definition_diff="", call_options=None, **args):
        """The held `Approval`, or the `Settled` answer if no card was made."""
        call = {"tool": tool, "args": args, "id": new_id(), "session": session, **(call_options or {})}
        changed = mock.patch.object(AgentState, "definition_diff", return_value=definition_diff)
        with changed if definition_diff else nullcontext():
            answer = perform(self.secret, "call", None, call)
        if answer.decision == "needs_approval":
            return Approval.objects.get(agent=self.agent, call_id=answer.id)
        [record] = [each for each in events(call_id=answer.id) if "type" not in each]
        return Settled(answer, record.get("overruled"), record.get("grant"), record["policy"]["reason"])

    def claim(self, held, claimant="me"):
        return self.send("claim", held.call_id, claimant=claimant)

    def cancel(self, held):
        self.send("cancel", held.call_id)

    def taint(self, level, session="chat", source="a web page"):
        self.send("taint", session, level=level, source=source)


class Settled(NamedTuple):
    verdict: Decided
    overruled: str | None
    grant: int | None
    recorded_reason: str


class Status(NamedTuple):
    status: str
    reason: str


def status_of(held):
    """What the call's agent would be told."""
    hold = as_hold(Approval.objects.get(pk=held.pk))
    if expired := holds.expire(hold, time.time()):
        hold = expired.hold
    return Status(hold.status, hold.comment or hold.ending or held.reason)


def make_due(held, field="expires_at"):
    Approval.objects.filter(pk=held.pk).update(**{field: timezone.now() - timedelta(seconds=1)})


def events(**fields):
    """The recorded events that have these fields."""
    rows = Waiting.objects.order_by("pk").values_list("events", flat=True)
    return [each for row in rows for each in json.loads(bytes(row)) if fields.items() <= each.items()]
