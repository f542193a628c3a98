"""The type of each ledger record, shared by those who write records and those who read them.

docs/ledger-format.md describes the fields. A field with a default is one that some records lack: it is
optional, or custos-mcp's ledgers do not have it. Words that a later version may add to are plain strings.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, get_args

from msgspec import UNSET, Struct, UnsetType, json

from custos.call import Decision, RiskName, Taint


class Overruled(StrEnum):
    """Why a gate changed its policy's verdict. `decision` is what it then answers, `words` is for people."""

    decision: Decision
    words: str

    PAUSED = "paused", "deny", "the agent was paused"
    NO_POLICY = "no_policy", "deny", "the agent had no published policy"
    FLOOD = "flood", "deny", "too many of the agent's calls were waiting"
    REFUSED_BEFORE = "refused_before", "deny", "a reviewer had rejected the same call"
    NO_USER = "no_user", "deny", "its user had no account to be asked in"
    DEFINITION = "definition", "needs_approval", "the tool's definition had changed"
    GRANT = "grant", "allow", "a reviewer's grant covered it"
    APPROVED_BEFORE = "approved_before", "allow", "its user had approved such calls in this session"

    def __new__(cls, name: str, *rest: Any) -> "Overruled":
        member = str.__new__(cls, name)
        member._value_ = name
        member.decision, member.words = rest
        return member

    @classmethod
    def named(cls, name: str | None) -> "Overruled | None":
        """Return the member that a record names, or None if it names none that this version knows."""
        return cls.__members__.get((name or "").upper())


class Named(Struct, frozen=True, gc=False):
    id: str = ""


class RecordedActor(Struct, frozen=True, gc=False):
    id: str
    kind: str = "agent"
    meta: dict[str, Any] = {}


class CitedPolicy(Struct, frozen=True, gc=False):
    engine: str = ""
    id: str = ""
    rule: str = ""
    reason: str = ""
    hash: str = ""


class Enforcement(Struct, frozen=True, gc=False):
    """`effect` says whether the gate was enforcing (`blocked`) or in shadow mode, not what the call got."""

    point: str = ""
    effect: str = "blocked"


class Rewritten(Struct, frozen=True, gc=False):
    tool: str
    args_hash: str


class RecordedTerms(Struct, frozen=True, gc=False):
    quorum: int = 1
    group: str | None = None
    timeout_s: int = 0
    by: str | UnsetType = UNSET


class RecordedRestriction(Struct, frozen=True, gc=False):
    decision: Decision
    reason: str = ""


class Record(Struct, kw_only=True, omit_defaults=True, gc=False):
    """The fields that every record has. `seq` is added by sealing."""

    v: int
    ts: str
    trace_id: str = ""
    span_id: str = ""
    seq: int = -1


class DecisionRecord(Record, kw_only=True, omit_defaults=True):
    actor: RecordedActor
    tool: str
    decision: str
    policy: CitedPolicy
    call_id: str | None = None
    server: Named | None = None
    args_hash: str = ""
    result_hash: str | None | UnsetType = UNSET
    latency_ms: float | UnsetType = UNSET
    enforcement: Enforcement | None = None
    risk: RiskName | None = None
    taint: Taint | None = None
    session: str | None = None
    user: str | None = None
    definition: str | None = None
    restrict: RecordedRestriction | None = None
    rewritten: Rewritten | None = None
    approval: RecordedTerms | None = None
    overruled: str | None = None
    grant: int | None = None
    #: The limit that denied or held the call.
    limit: str | None = None
    #: The values that the rule's `record` names, by path.
    recorded: dict[str, Any] | None = None
    #: How often the server's secret had been rotated, which says what the call's salt derives from.
    salt_version: int = 0

    @property
    def advisory(self) -> bool:
        return self.enforcement is not None and self.enforcement.effect == "advisory"

    @property
    def releases(self) -> bool:
        return self.decision == "allow" or self.advisory

    @property
    def final_tool(self) -> str:
        return self.rewritten.tool if self.rewritten else self.tool

    @property
    def final_args_hash(self) -> str:
        return self.rewritten.args_hash if self.rewritten else self.args_hash


class ApprovalRecord(Record, kw_only=True, omit_defaults=True, tag="approval"):
    """A step of a held call. `status` is the call's after the step."""

    actor: Named
    call_id: str
    action: str
    status: str
    tool: str
    args_hash: str
    reviewer: str | None = None
    vote: str | None = None
    comment_hash: str | None | UnsetType = UNSET
    previous_args_hash: str | None = None
    quorum: int | None = None
    group: str | None = None
    #: `client` on a vote that the gate did not see being cast.
    reported_by: str | None = None
    #: On the claim of an edited call, the values that its rule's `record` names.
    recorded: dict[str, Any] | None = None

    @property
    def releases(self) -> bool:
        return self.action == "claim" and self.status == "claimed"


class OutcomeRecord(Record, kw_only=True, omit_defaults=True, tag="outcome"):
    actor: Named
    call_id: str
    status: str
    result_hash: str | None | UnsetType = UNSET
    latency_ms: int | UnsetType = UNSET
    leg: int = 0


class TaintRecord(Record, kw_only=True, omit_defaults=True, tag="taint"):
    actor: Named
    session: str
    level: Taint
    source_hash: str


class AdminRecord(Record, kw_only=True, omit_defaults=True, tag="admin"):
    action: str
    by: str
    subject: str
    detail: dict[str, Any]


class Attestation(Struct, frozen=True, omit_defaults=True):
    reason: str
    instance: str = ""
    uptime_ms: int | UnsetType = UNSET
    interval_s: float | UnsetType = UNSET
    custos_version: str = ""
    alone: bool | UnsetType = UNSET


class AttestationRecord(Record, kw_only=True, omit_defaults=True, tag="attestation"):
    attestation: Attestation


CallRecord = DecisionRecord | ApprovalRecord | OutcomeRecord


class _Typed(Struct, gc=False):
    type: str = "decision"


_read_type = json.Decoder(_Typed).decode
_read_unknown = json.Decoder(Record).decode
_read_decision = json.Decoder(DecisionRecord).decode
_TAGGED = ApprovalRecord | OutcomeRecord | TaintRecord | AdminRecord | AttestationRecord
_TAGS = {kind.__struct_config__.tag for kind in get_args(_TAGGED)}
_read_tagged: Callable[[bytes], Record] = json.Decoder(_TAGGED).decode


def read_record(line: bytes) -> Record:
    """Decode a line as its own type, or as a bare `Record` if that is unknown. Raises `ValueError`."""
    if b'"type":' not in line:  # Lines are canonical, so a key has no other spelling.
        return _read_decision(line)
    try:
        return _read_tagged(line)
    except ValueError:
        if (kind := _read_type(line).type) in _TAGS:
            raise
        return _read_decision(line) if kind == "decision" else _read_unknown(line)
