"""The one way in which a held call changes: saved, recorded and announced together."""

import time
from datetime import UTC, datetime
from typing import Any, cast

from django.utils import timezone

from approvals import payloads
from approvals.models import ASKED_IN_CLIENT, OPEN, Approval, State
from custos.lifecycle import holds
from custos.lifecycle.events import approval_event
from custos.lifecycle.state import Hold
from custos.protocol.answers import HoldStatus
from custos_base.wakeups import wake
from ledger.recording import record
from policies import counters

TOPIC = "approvals"


def as_hold(approval: Approval) -> Hold:
    """Return a row as the lifecycle sees it."""
    assignee = approval.assignee
    return Hold(
        agent=approval.agent.name,
        call_id=approval.call_id,
        trace_id=approval.trace_id,
        tool=approval.tool,
        args_hash=approval.args_hash,
        status=cast(HoldStatus, str(approval.status)),
        expires_at=approval.expires_at.timestamp(),
        by="client" if assignee == ASKED_IN_CLIENT else "user" if assignee else "reviewer",
        session=approval.session,
        user=approval.user,
        edited=approval.edited,
        ending=approval.ending,
        comment=approval.comment,
        claimant=approval.claimant,
    )


def become(approval: Approval, hold: Hold) -> None:
    """Save what a step of the lifecycle has made of a row. The caller records the step."""
    approval.status, approval.ending, approval.claimant = hold.status, hold.ending, hold.claimant
    approval.expires_at = datetime.fromtimestamp(hold.expires_at, UTC)
    if not hold.comment:
        approval.comment = ""
    _save(approval)


def take(approval: Approval, action: str, **fields: Any) -> None:
    """Commit the changes made to `approval`, whose row the caller has locked inside `write()`."""
    _save(approval)
    record(approval_event(as_hold(approval), action, time.time(), **fields))


def _save(approval: Approval) -> None:
    approval.revision += 1
    approval.save()
    if approval.status in holds.ENDED:
        payloads.erase([approval.pk])
    if approval.status not in OPEN:
        counters.now().give_back(str(approval.pk))
    wake(TOPIC, [approval.pk])


def end(approval: Approval, status: State, ending: str, action: str) -> None:
    """Settle a call that will not run."""
    step = holds.end(as_hold(approval), cast(HoldStatus, str(status)), ending, action, time.time())
    assert step.hold is not None
    become(approval, step.hold)
    record(*step.records)


def expire_if_due(approval: Approval) -> None:
    """End a call whose deadline has passed. Every change starts here, so deadlines need no worker."""
    if approval.overdue:
        end(approval, State.EXPIRED, holds.EXPIRY[approval.status], "expire")


def decide(approval: Approval, status: State, choice: str, ending: str, comment: str) -> None:
    """Note on a row what its reviewers have decided. An approval also starts the time to claim it."""
    approval.status, approval.decision, approval.decided_at = status, choice, timezone.now()
    approval.ending, approval.comment = ending, comment
    if status == State.APPROVED:
        deadline = holds.claim_deadline(approval.expires_at.timestamp(), time.time())
        approval.expires_at = datetime.fromtimestamp(deadline, UTC)
