"""The shapes of the API's answers. The server builds plain dicts for speed; tests hold those to these."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from approvals.models import State
from custos.call import Decision, RiskName, Taint
from custos.evidence.receipts import Receipt

Args = dict[str, Any]
Status = Literal["allowed", *State.values]  # type: ignore[valid-type]


class Problem(Struct):
    code: str
    message: str


class Error(Struct):
    error: Problem


class Verdict(Struct, kw_only=True):
    """An `allow` has `scan` and `trusted`, and `tool` and `args` if a rule rewrote them: run those."""

    decision: Decision
    rule: str
    reason: str
    policy_hash: str
    advised: Annotated[Decision, Meta(description="In shadow mode, the policy's view")] | UnsetType = UNSET
    scan: Annotated[bool, Meta(description="Scan the output, and report taint")] | UnsetType = UNSET
    trusted: Annotated[bool, Meta(description="The output may vouch for arguments")] | UnsetType = UNSET
    timeout: Annotated[float, Meta(description="Seconds until a held call expires")] | UnsetType = UNSET
    tool: str | UnsetType = UNSET
    args: Args | UnsetType = UNSET


class Decided(Verdict, kw_only=True):
    """A verdict that is on disk. An `allow` has `token` if one was asked for."""

    id: str
    trace_id: str
    salt: str
    token: str | UnsetType = UNSET


class CallStatus(Struct):
    """A reviewer's comment comes in `reason`."""

    id: str
    status: Status
    reason: str
    decision: Decision
    rule: str
    policy_hash: str


class Released(Struct):
    """Run this `tool` with these `args`, once."""

    id: str
    tool: str
    args: Args
    edited: bool
    reason: str
    token: str
    scan: bool
    trusted: bool


class Cancelled(Struct):
    id: str
    status: Literal["cancelled"]


class Recorded(Struct):
    pass


class SessionTaint(Struct):
    level: Taint


class ChangedTools(Struct):
    changed: list[str]


class Identity(Struct):
    name: str
    policy: str
    policy_hash: str
    paused: bool


class Approval(Struct):
    id: int
    agent: str
    call_id: str
    trace_id: str
    session: str | None
    server: str | None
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
    """`args` is null if what is stored is damaged. Such a call can only be denied."""

    args: Args | None


class Approvals(Struct):
    """`next` is the path of the next page."""

    items: list[PendingApproval]
    next: str | None


#: For each operation, what it is for and what it answers with 200.
ANSWERS: dict[str, tuple[str, type]] = {
    "call": ("Decide a call, and record the decision", Decided),
    "check": ("Decide a call as a dry run: no record, card or token", Verdict),
    "status": ("Read a call's status, as soon as it is not pending", CallStatus),
    "claim": ("Release an approved call, once", Released),
    "cancel": ("Withdraw a pending or approved call", Cancelled),
    "outcome": ("Report how a released call ended", Recorded),
    "receipt": ("Fetch the evidence for a call, once it is sealed", Receipt),
    "taint": ("Raise a session's taint", SessionTaint),
    "describe": ("Report MCP tool definitions", ChangedTools),
    "whoami": ("Read the key's agent and policy", Identity),
    "pending": ("List the calls that wait for this reviewer, oldest first", Approvals),
    "vote": ("Approve or deny a held call", Approval),
}
