"""The type of each answer of the agent API, shared by the gates, the SDK and the OpenAPI description."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from custos.call import Decision, Taint

Args = dict[str, Any]
#: A reviewer rejects a call. A gate denies one, at its decision or at its claim.
HoldStatus = Literal["pending", "approved", "claimed", "rejected", "denied", "expired", "cancelled"]
Status = Literal["allowed", HoldStatus]
#: The `reason` of an edited call whose reviewers left no comment.
APPROVED_EDITED = "approved with edited arguments"


class Problem(Struct):
    code: str
    message: str


class Error(Struct):
    error: Problem


class Redaction(Struct, frozen=True):
    """What the client must mask in a tool's output: well-known credentials, and matches of RE2 patterns."""

    credentials: bool = True
    patterns: tuple[str, ...] = ()


class Checked(Struct, gc=False):
    """An `allow` or an `ask` has `scan` and `trusted`, and `tool` and `args` if a rule rewrote them."""

    decision: Decision
    rule: str
    reason: str
    policy_hash: str
    advised: Annotated[Decision, Meta(description="In shadow mode, the policy's view")] | UnsetType = UNSET
    scan: Annotated[bool, Meta(description="Scan the output, and report taint")] | UnsetType = UNSET
    trusted: Annotated[bool, Meta(description="The output may vouch for arguments")] | UnsetType = UNSET
    timeout: Annotated[float, Meta(description="Seconds until a held call expires")] | UnsetType = UNSET
    ask: Annotated[bool, Meta(description="Ask the user, and send `answer`")] | UnsetType = UNSET
    tool: str | UnsetType = UNSET
    args: Args | UnsetType = UNSET
    redact: Redaction | UnsetType = UNSET
    limit: Annotated[str, Meta(description="The limit that denied or held the call")] | UnsetType = UNSET
    retry_after: Annotated[float, Meta(description="Seconds until that limit has room")] | UnsetType = UNSET


class Decided(Checked):
    """A decision that is on disk. An `allow` has `token` if one was asked for, and a card has `url`."""

    id: str = ""
    trace_id: str = ""
    salt: str = ""
    token: str | UnsetType = UNSET
    url: str | UnsetType = UNSET
    explanation: Annotated[list[str], Meta(description="With `ask`: what the call does")] | UnsetType = UNSET


class CallStatus(Struct):
    """A reviewer's comment comes in `reason`."""

    id: str
    status: Status
    reason: str
    decision: Decision
    rule: str
    policy_hash: str
    trace_id: str = ""
    tool: Annotated[str, Meta(description="For a held call, the tool that would run")] = ""
    timeout: Annotated[float, Meta(description="Seconds until a pending or approved call expires")] = 0
    url: Annotated[str, Meta(description="For a pending call, the address of its card")] | UnsetType = UNSET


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
    redact: Redaction | UnsetType = UNSET


class Answered(Struct):
    """The user's answer is recorded. After a yes the call is `claimed`, and its outcome is due."""

    id: str
    status: Literal["claimed", "rejected"]
    tool: str
    rule: str
    trace_id: str
    scan: bool
    trusted: bool
    redact: Redaction | UnsetType = UNSET


class Cancelled(Struct):
    id: str
    status: Literal["cancelled"]


class Recorded(Struct):
    pass


class SessionTaint(Struct):
    level: Taint


class ChangedTools(Struct):
    """Keep from a model the `changed` tools, which wait for an admin, and those always `denied`."""

    changed: list[str]
    denied: list[str] = []


class Identity(Struct):
    name: str
    policy: str
    policy_hash: str
    paused: bool
