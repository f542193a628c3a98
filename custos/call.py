"""What an agent asks, and the vocabulary that every part shares."""

from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

Decision = Literal["allow", "needs_approval", "deny"]
RiskName = Literal["none", "low", "medium", "high", "critical"]
Taint = Literal["clean", "low", "high", "critical"]

# Each from mildest to strictest, so `index` compares them.
DECISIONS: tuple[Decision, ...] = get_args(Decision)
RISKS: tuple[RiskName, ...] = get_args(RiskName)
TAINTS: tuple[Taint, ...] = get_args(Taint)

MAX_ARGS_BYTES = 16 * 2**20
MAX_REQUEST_BYTES = MAX_ARGS_BYTES + 2**20
SUSPICIOUS_ITEMS_FOR_HIGH = 3
RATE_WINDOW_SECONDS = 60

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Text = Annotated[str, Meta(max_length=2000)]
Digest = Annotated[str, Meta(pattern=r"^sha256:[0-9a-f]{64}$", max_length=71)]


class Actor(Struct, frozen=True):
    """The agent, as policies and records see it."""

    id: str
    kind: str = "agent"
    meta: dict[str, str] = {}


class User(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The person that a call is made for."""

    id: Name
    groups: Annotated[tuple[Name, ...], Meta(max_length=256)] = ()
    #: A personal key says who this is. Only the server sets it: a request that does is refused.
    verified: bool = False


class Restrict(Struct, frozen=True, forbid_unknown_fields=True):
    """What the caller's own rules said. It can only tighten a decision."""

    decision: Decision
    reason: Text = ""


class Call(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """One request to run a tool."""

    tool: Name
    args: dict[str, Any] = {}
    id: Name | None = None
    server: Name | None = None
    session: Name | None = None
    risk: RiskName | None = None
    confidence: float | None = None
    context: dict[str, Any] | None = None
    trace_id: Name | None = None
    vouched: list[str] = []
    restrict: Restrict | None = None
    token: bool = False
    definition: Digest | None = None
    traceparent: Name | None = None
    user: User | None = None
    #: The client can put a `by: user` hold to its user, and report the answer.
    can_ask: bool = False
    #: Marks `id` as one that several may ask with. Only the first claimant is told that the call is allowed.
    claimant: Name | None = None


def raised_taint(current: Taint, reported: Taint, suspicious_items: int) -> Taint:
    """A session's level after a report. It never falls."""
    floor: Taint = "high" if suspicious_items >= SUSPICIOUS_ITEMS_FOR_HIGH else "clean"
    return max(current, reported, floor, key=TAINTS.index)
