"""A policy with a rule for each kind of approval, and an agent that asks under it as the agent API would."""

import json
from datetime import timedelta

from django.utils import timezone

from accounts import sessions
from accounts.actions import add_agent
from approvals import holding, release, status
from approvals.models import Approval
from custos.call import Actor, Call
from custos.evidence.records import new_id
from custos.policy import decide
from custos_base.db import write
from ledger.models import Waiting
from policies import store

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
        self.agent, _ = add_agent(name, policy="office", by="root", **options)
        self.key = self.agent.keys.get()

    def ask(self, tool, session="chat", definition_diff="", call_options=None, **args):
        """The held `Approval`, or the `Screened` answer if no card was made."""
        call = Call(tool, args, id=new_id(), session=session, **(call_options or {}))
        policy, pair = store.current("office"), (self.agent.pk, session)
        with write():
            taint = sessions.levels({pair}).get(pair, "clean") if session else "clean"
            verdict = decide(policy, call, actor=Actor(self.agent.name), taint=taint)
            if verdict.decision != "needs_approval":
                return holding.Screened(verdict)
            screened = holding.screen(self.agent, call, verdict, policy=policy, taint=taint)
            if screened.overruled:
                return screened
            about = {"trace_id": new_id(), "key_id": self.key.pk, "definition_diff": definition_diff}
            return holding.hold(self.agent, call, verdict, policy=policy, taint=taint, **about)

    def claim(self, held, claimant="me"):
        return release.claim(self.agent, held.call_id, claimant=claimant)

    def cancel(self, held):
        release.cancel(self.agent, held.call_id)

    def taint(self, level, session="chat", source="a web page"):
        sessions.report(self.agent, session, level=level, source=source)


def status_of(held):
    return status.of([held.pk])[held.pk]


def make_due(held, field="expires_at"):
    Approval.objects.filter(pk=held.pk).update(**{field: timezone.now() - timedelta(seconds=1)})


def events(**fields):
    """The recorded events that have these fields."""
    rows = Waiting.objects.order_by("pk").values_list("events", flat=True)
    return [each for row in rows for each in json.loads(bytes(row)) if fields.items() <= each.items()]
