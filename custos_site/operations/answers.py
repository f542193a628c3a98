"""What each operation of the API answers, for the OpenAPI description."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from approvals.models import State
from custos.call import RiskName, Taint
from custos.evidence.receipts import Receipt
from custos.protocol.answers import (
    Answered,
    Args,
    CallStatus,
    Cancelled,
    ChangedTools,
    Checked,
    Decided,
    Identity,
    Recorded,
    Released,
    SessionTaint,
)


class Approval(Struct):
    id: int
    agent: str
    call_id: str
    trace_id: str
    session: str | None
    server: str | None
    user: str | None
    assignee: str | None
    status: State
    tool: str
    args_hash: str
    edited: bool
    policy: str
    policy_hash: str
    rule: str
    reason: str
    risk: RiskName
    taint: Taint
    group: str | None
    quorum: int
    not_owner: bool
    escalated: bool
    approved_by: list[str]
    created_at: Annotated[datetime, Meta(tz=True)]
    expires_at: Annotated[datetime, Meta(tz=True)]


class PendingApproval(Approval):
    """`args` and `context` are null if what is stored is damaged. Such a call can only be denied."""

    args: Args | None
    context: Args | None


class Approvals(Struct):
    """`next` is the path of the next page."""

    items: list[PendingApproval]
    next: str | None


#: For each operation, what it is for and what it answers with 200.
ANSWERS: dict[str, tuple[str, type]] = {
    "call": ("Decide a call, and record the decision", Decided),
    "check": ("Decide a call as a dry run: no record, card or token", Checked),
    "status": ("Read a call's status, as soon as it is not pending", CallStatus),
    "claim": ("Release an approved call, once", Released),
    "answer": ("Report what the client's user said to an `ask`", Answered),
    "cancel": ("Withdraw a pending or approved call", Cancelled),
    "outcome": ("Report how a released call ended", Recorded),
    "receipt": ("Fetch the evidence for a call, once it is sealed", Receipt),
    "taint": ("Raise a session's taint", SessionTaint),
    "describe": ("Report MCP tool definitions", ChangedTools),
    "whoami": ("Read the key's agent and policy", Identity),
    "pending": ("List the calls that wait for this reviewer, oldest first", Approvals),
    "vote": ("Approve or deny a held call", Approval),
}
