"""What each operation of the API answers, for the OpenAPI description."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from approvals.models import State
from custos.call import RiskName, Taint
from custos.evidence.receipts import Receipt
from custos.gate import transport
from custos.protocol.answers import Args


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
    #: The card as plain text, if `text=1` asked for it.
    text: str | None = None


class Approvals(Struct):
    """`next` is the path of the next page."""

    items: list[PendingApproval]
    next: str | None


_SUMMARIES = {
    "call": "Decide a call, and record the decision",
    "check": "Decide a call as a dry run: no record, card or token",
    "status": "Read a call's status, as soon as it is not pending",
    "claim": "Release an approved call, once",
    "answer": "Report what the client's user said to an `ask`",
    "cancel": "Withdraw a pending or approved call",
    "outcome": "Report how a released call ended",
    "receipt": "Fetch the evidence for a call, once it is sealed",
    "taint": "Raise a session's taint",
    "describe": "Report MCP tool definitions",
    "whoami": "Read the key's agent and policy",
    "pending": "List the calls that wait for this reviewer, oldest first",
    "vote": "Approve or deny a held call",
}
_TYPES = transport.ANSWERS | {"receipt": Receipt, "pending": Approvals, "vote": Approval}
#: For each operation, what it is for and what it answers with 200.
ANSWERS: dict[str, tuple[str, type]] = {kind: (_SUMMARIES[kind], shape) for kind, shape in _TYPES.items()}
