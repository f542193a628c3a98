"""The one way in which a held call changes: saved, recorded and announced together."""

from typing import Any

from django.utils import timezone

from approvals import payloads
from approvals.models import Approval, State
from custos.errors import Conflict
from custos.evidence.records import Event, call_event
from custos_base.wakeups import wake
from ledger.recording import record

TOPIC = "approvals"
EXPIRY = {State.PENDING: "no reviewer decided in time", State.APPROVED: "approved, but not claimed in time"}
_ENDED = (State.REJECTED, State.DENIED, State.EXPIRED, State.CANCELLED)


def event_of(approval: Approval, action: str, **fields: Any) -> Event:
    return call_event(
        "approval",
        actor_id=approval.agent.name,
        call_id=approval.call_id,
        trace_id=approval.trace_id,
        action=action,
        status=str(approval.status),
        tool=approval.tool,
        args_hash=approval.args_hash,
        **fields,
    )


def take(approval: Approval, action: str, **fields: Any) -> None:
    """Commit the changes made to `approval`, whose row the caller has locked inside `write()`."""
    approval.revision += 1
    approval.save()
    if approval.status in _ENDED:
        payloads.erase([approval.pk])
    record(event_of(approval, action, **fields))
    wake(TOPIC, [approval.pk])


def end(approval: Approval, status: State, ending: str, action: str) -> None:
    """Settle a call that will not run. An approver's comment would only mislead its agent now."""
    approval.status, approval.ending, approval.comment = status, ending, ""
    take(approval, action)


def expire_if_due(approval: Approval) -> None:
    """Deadlines hold while the worker is down, because every change starts here."""
    if approval.overdue:
        end(approval, State.EXPIRED, EXPIRY[State(approval.status)], "expire")


def decide(approval: Approval, status: State, choice: str, ending: str, comment: str) -> None:
    approval.status, approval.decision, approval.decided_at = status, choice, timezone.now()
    approval.ending, approval.comment = ending, comment


def too_late(approval: Approval) -> Conflict:
    """What an agent is told when the call is not in the state that it asked for."""
    ending = f": {approval.ending}" if approval.status in _ENDED else ""
    return Conflict(f"the call is {approval.status}{ending}", code=str(approval.status))
