"""One of everything that a page can show, made by the product's own actions inside a Django process."""

import json

from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret

from accounts import actions, links
from accounts.credentials import digest
from accounts.models import ROLES, ClaimMapping, User
from approvals.actions import cast_vote
from approvals.grants import GrantRequest
from approvals.models import Approval, Grant
from approvals.notifications.actions import add_destination
from custos.policy import load_policy
from decisions.back_pressure import BackPressure
from decisions.batch import settle
from decisions.models import ToolDefinition
from decisions.operations import Operation
from ledger import jobs
from ledger.models import Job
from ledger.queries import find
from ledger.sealing import seal_waiting
from policies import simulations
from policies.actions import publish, set_input_log
from policies.models import Publication
from tests.support.instance import PASSWORD

#: In every call's arguments, so that a test can tell which pages show them.
MARKER = "marker-7f3a9c"
BY = "(scene)"
POLICY = """\
version: 1
id: scene
tools:
  fetch_page: {risk: low}
rules:
  - {id: never, when: {tool: delete_file}, decision: deny, reason: files are never deleted}
  - {id: mail, when: {tool: send_email}, decision: needs_approval, approval: {timeout: 1h, remember: true}}
  - {id: reading, when: {tool: fetch_page}, decision: allow}
"""
CAST = {"outsider": (), "admin": ("admin",), "reviewer": ("reviewer",), "auditor": ("auditor",), "all": ROLES}


def build():
    """Returns the values that the addresses in `routes` are filled in with."""
    for name, roles in CAST.items():
        actions.add_user(name, roles=roles, groups=["finance"], password=PASSWORD, by=BY)
    other = actions.add_user("Zoë", roles=["reviewer"], email="zoe@example.com", password=PASSWORD, by=BY)
    TOTP.activate(other, generate_totp_secret())
    RecoveryCodes.activate(other)
    actions.issue_user_token(other, by=BY)

    publish(POLICY, by=BY)
    version, _ = publish(POLICY + "# A second version.\n", by=BY, note="a note")
    set_input_log("scene", 7, by=BY)
    agent, key = actions.add_agent("scene-bot", policy="scene", by=BY)
    held = _traffic(key)
    reviewer = User.objects.get(username="reviewer")
    cast_vote(held["denied"], "deny", by=reviewer, comment="no")
    cast_vote(held["granted"], "approve", by=reviewer, remember=GrantRequest())
    seal_waiting()

    # No call is held for this group, so nothing is sent.
    destination = add_destination(
        "Pager", kind="webhook", address="http://127.0.0.1/", group="finance", by=BY
    )
    destination.deliveries.create(calls=2, state="failed", attempts=6, result="HTTP 500")

    preview = simulations.start_preview(load_policy(POLICY.replace(": allow", ": deny")), 24, by="admin")
    jobs.ask(Job.Kind.VERIFY, by=BY)
    return {
        "user": other.pk,
        "mapping": ClaimMapping.objects.create(claim="groups", value="staff", role="reviewer").pk,
        "token": other.tokens.get().pk,
        "group": reviewer.review_groups.get().pk,
        "link": links.password_link(other, by=BY).split("/")[-2],
        "agent": agent.pk,
        "key": agent.keys.get().pk,
        "version": version.hash,
        "publication": Publication.objects.latest("pk").pk,
        "run": preview.pk,
        "seq": find(agent="scene-bot", call_id="allowed", type="decision")[0]["seq"],
        "job": jobs.ask(Job.Kind.BUNDLE, by=BY).pk,
        "grant": Grant.objects.latest("pk").pk,
        "tool": ToolDefinition.objects.get(agent=agent).pk,
        "destination": destination.pk,
        **held,
    }


def send(key, kind, body, id=None):
    """One operation of the agent API."""
    operation = Operation(kind, id, json.dumps(body).encode(), key=digest(key), deliver=print)
    operation.parse()
    settle([operation], BackPressure())
    assert operation.status == 200, operation.answer


def _traffic(key):
    for description in "Looks things up.", "Looks things up, and more.":
        send(key, "describe", {"tools": [{"name": "search", "description": description}]})
    held = ["pending", "denied", "granted"]
    for id, tool in {
        "allowed": "fetch_page",
        "no": "delete_file",
        **dict.fromkeys(held, "send_email"),
    }.items():
        args = {"to": f"{id}@example.com", "body": f"{MARKER}\nline two", "old_text": "a", "new_text": "b"}
        send(key, "call", {"id": id, "tool": tool, "args": args, "session": "s"})
    send(key, "taint", {"level": "low", "source": "a web page"}, "s")
    return {id: Approval.objects.get(agent__name="scene-bot", call_id=id).pk for id in held}
