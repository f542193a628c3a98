"""Many of everything, beside `scene`: for counting the queries of pages, and for timing them."""

from copy import copy

from accounts import actions
from accounts.models import Agent, User
from approvals.actions import cast_vote
from approvals.grants import GrantRequest
from approvals.models import Approval, Vote, encrypt_text
from approvals.notifications.actions import add_destination, switch_destination
from approvals.notifications.models import Delivery
from custos_base.db import write
from ledger.sealing import seal_waiting
from policies.actions import publish, roll_back
from policies.store import current_hash
from tests.agent_api.in_process import report
from tests.site.scene import BY, POLICY, send

TOOLS, SESSIONS, SETTLED, DELIVERIES = 20, 20, 40, 50


def grow(numbers):
    """For each number: a user, a policy, a version of the scene's, and an agent with its history."""
    first, reviewer = current_hash("scene"), User.objects.get(username="reviewer")
    for n in numbers:
        with write():
            publish(POLICY.replace("id: scene", f"id: crowd-{n}"), by=BY)
            publish(f"{POLICY}# Version {n}.\n", by=BY)
            roll_back(first, by=BY)
            user = actions.add_user(f"user-{n}", roles=["reviewer"], groups=[f"group-{n // 5}"], by=BY)
            actions.issue_user_token(user, by=BY)
            actions.issue_agent_key(Agent.objects.get(name="scene-bot"), by=BY)
            agent, key = actions.add_agent(f"crowd-{n}", policy="scene", owner=user, by=BY)
            for session in range(SESSIONS):
                report(agent, f"session-{session}", level="low", source="a web page")
            if n % 5 == 0:
                _destination(n)
        _history(agent, key, reviewer)
    seal_waiting()


def _destination(n):
    """Paused, so nothing is sent."""
    about = {"kind": "webhook", "address": "http://127.0.0.1/", "group": f"group-{n // 5}"}
    destination = add_destination(f"Pager {n}", by=BY, **about)
    switch_destination(destination.pk, enabled=False, by=BY)
    sent = {"destination": destination, "calls": 1, "state": "sent", "attempts": 1, "result": "HTTP 200"}
    Delivery.objects.bulk_create(Delivery(**sent) for _ in range(DELIVERIES))


def _history(agent, key, reviewer):
    """Tools, of which one has changed; a call that waits, a grant, and many copies of a denial."""
    tools = [{"name": f"tool_{n}", "description": "Looks things up. " * 20} for n in range(TOOLS)]
    send(key, "describe", {"tools": tools})
    send(key, "describe", {"tools": [{"name": "tool_0", "description": "Does more."}]})
    for id in "pending", "granted", "denied":
        call = {"id": id, "tool": "send_email", "args": {"to": f"{id}@example.com"}, "session": "session-0"}
        send(key, "call", call)
    held = {each.call_id: each.pk for each in Approval.objects.filter(agent=agent)}
    cast_vote(held["granted"], "approve", by=reviewer, remember=GrantRequest())
    denied = cast_vote(held["denied"], "deny", by=reviewer)
    copies = [copy(denied) for _ in range(SETTLED)]
    for n, each in enumerate(copies):
        each.pk, each.call_id = None, f"denied-{n}"
    with write():
        by = {"reviewer": reviewer, "name": reviewer.username, "choice": "deny"}
        Vote.objects.bulk_create(
            Vote(approval=each, encrypted_comment=encrypt_text(each.pk, "no"), **by)
            for each in Approval.objects.bulk_create(copies)
        )
        for each in copies:  # What is encrypted is bound to its row.
            each.encrypted_summary = encrypt_text(each.pk, denied.summary)
        Approval.objects.bulk_update(copies, ["encrypted_summary"])
