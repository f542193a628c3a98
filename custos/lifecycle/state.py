"""What the lifecycle reads from a gate's store, and the changes that it hands back."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from msgspec import UNSET, Struct, UnsetType

from custos.call import Actor, Call, Taint
from custos.errors import Conflict
from custos.policy.model import Amount
from custos.protocol.answers import Checked, HoldStatus, Redaction
from custos.protocol.records import Record

if TYPE_CHECKING:
    from custos.evidence.signing import Signer
    from custos.policy.model import ApprovalTerms, Verdict
    from custos.policy.policy import Policy

#: The statuses of a held call that has a deadline.
OPEN = ("pending", "approved")


class Session(Struct, frozen=True, omit_defaults=True):
    """What a conversation has read, and what its user has approved since."""

    level: Taint = "clean"
    suspicious: int = 0
    #: Digests of the latest reports that added to `suspicious`, so that a repeat adds nothing.
    reports: tuple[str, ...] = ()
    #: Rises whenever the session reads outside content, so that a late yes can't cover newer content.
    reads: int = 0
    approved_rules: tuple[str, ...] = ()
    changed_at: float = 0


CLEAN = Session()


class SessionChange(Struct):
    key: str
    before: Session
    after: Session
    #: What the session has just read.
    source: str = ""


class Share(Struct, frozen=True):
    """What one call adds to a counter. It counts for `window` seconds, or for ever if that is None."""

    key: str
    amount: Amount
    window: float | None
    #: The limit's id and `max`. A share without a limit only marks that such a call came, for `after`.
    limit: str = ""
    most: Amount = 0
    #: The call did not fit, and is held so that a person can approve that.
    over: bool = False


class FirstAnswer(Struct, array_like=True, gc=False):
    """A call's answer, less what can be derived again. It is stored, so new fields go at the end."""

    answer: Checked
    trace_id: str
    span_id: str
    at: float
    taint: Taint
    rewritten: bool
    #: A reviewer's words in the answer, encrypted.
    comment: bytes = b""
    #: For a held call, the changes to its tool's definition that were already on offer.
    offers: tuple[str, ...] = ()
    #: For a held call, its session's `reads`, and its entry in `approved_rules` if a yes to it lasts.
    reads: int = 0
    lasting: str = ""
    #: A keyed hash of who asked first, if the id is one that several may ask with.
    claimant: str = ""
    #: The key and window of each mark that an `ok` outcome adds, for `after`.
    if_ok: tuple[tuple[str, float | None], ...] = ()
    #: For a call that is put to the client's user, its shares, encrypted. A yes may come after the expiry.
    shares: bytes = b""
    #: For a rewritten call, what each `after` was told, so that a repeat is rewritten in the same way.
    history: tuple[bool, ...] = ()


class KeptCall(Struct, gc=False):
    """What a store keeps of a decided call, so that a repeat gets the same answer. It holds no arguments."""

    id: str
    #: A keyed hash of the request, which tells a retry from a reused id.
    content: str
    first: FirstAnswer
    #: The last leg that was reported and its status, such as `0 ok`.
    outcome: str = ""
    #: The store's own handles for the call and for its hold.
    row: int | None = None
    hold_row: int | None = None


class Hold(Struct, kw_only=True):
    """A held call. `tool` and `args_hash` are those that would run."""

    agent: str
    call_id: str
    trace_id: str
    tool: str
    args_hash: str
    status: HoldStatus
    #: The deadline for votes; once approved, for the claim; once claimed, for a repeat of the claim.
    expires_at: float
    #: Who decides. `client` is the call's user, asked by the client itself.
    by: Literal["reviewer", "user", "client"] = "reviewer"
    session: str = ""
    user: str = ""
    edited: bool = False
    #: What the agent is told when there is no comment.
    ending: str = ""
    comment: str = ""
    #: A keyed hash of whoever claimed it.
    claimant: str = ""


class NewHold(Struct, kw_only=True):
    """All that a store needs to keep a held call and show it to whoever decides."""

    hold: Hold
    call: Call
    verdict: Verdict
    terms: ApprovalTerms
    taint: Taint
    #: What it counts against the cap on waiting bytes.
    size: int
    #: Equal for the same call in the same session. Empty if a rejection is not to be remembered.
    fingerprint: str
    assignee: str
    definition_diff: str
    #: These count for as long as the hold is open.
    shares: tuple[Share, ...]


class Step(Struct):
    """An answer, with what must be on disk before it is given. A `RequestFailed` is raised after that."""

    answer: Any
    records: tuple[Record, ...] = ()
    call: KeptCall | None = None
    session: SessionChange | None = None
    shares: tuple[Share, ...] = ()
    new_hold: NewHold | None = None
    hold: Hold | None = None
    #: The verdict that a claim was released under, which a repeat of the claim is told again.
    claimed: Verdict | None = None
    grant: int | None = None
    #: Gives the answer's token, for a store that `signs_while_recording`.
    sign_token: Callable[[], str] | None = None


class State:
    """One agent's view of a store. What a store does not override, it does not have."""

    actor: Actor
    policy: Policy | None
    #: The policy that the agent is assigned, published or not.
    policy_name = ""
    #: Where the gate stands, for the ledger: `server` or `sdk`.
    point = "sdk"
    paused = False
    max_pending = 200
    signs_while_recording = False

    @property
    def agent_key(self) -> int | str:
        """What stands for the agent in keyed hashes."""
        return self.actor.id

    @property
    def redaction(self) -> Redaction | UnsetType:
        """What a client must mask in a released call's output. Shadow mode changes no output."""
        policy = self.policy
        return policy.redact if policy and policy.redact and policy.mode != "shadow" else UNSET

    @property
    def token_signer(self) -> Signer:
        raise NotImplementedError

    def policy_by_hash(self, policy_hash: str) -> Policy:
        """Return the version that decided an earlier call."""
        if self.policy is None or self.policy.hash != policy_hash:
            raise Conflict("this id was used under another version of the policy", code="id_reused")
        return self.policy

    def salt(self, subject: str) -> bytes:
        raise NotImplementedError

    def blind(self, data: bytes) -> str:
        """Return a keyed hash for look-ups, from which a short secret can't be guessed."""
        raise NotImplementedError

    def encrypt(self, data: bytes, context: str) -> bytes:
        raise NotImplementedError

    def decrypt(self, data: bytes, context: str) -> bytes:
        raise NotImplementedError

    # Calls, sessions and counters.

    def call(self, call_id: str) -> KeptCall | None:
        return None

    def earlier(self, call: Call) -> KeptCall | None:
        """Return the call that already has this one's id."""
        return self.call(call.id or "")

    def session(self, key: str) -> Session:
        raise NotImplementedError

    def counted(self, key: str, since: float, now: float) -> Amount:
        """Return a counter's total: the shares released after `since`, and those of open holds."""
        raise NotImplementedError

    # Held calls.

    def hold(self, call: KeptCall) -> Hold | None:
        """Return the call's hold, locked until the step is committed."""
        return None

    def held_call(self, hold: Hold) -> tuple[Call, dict[str, Any]] | None:
        """Return the call as it was asked or edited, and the arguments that would run. None if damaged."""
        raise NotImplementedError

    def held_shares(self, hold: Hold) -> tuple[Share, ...]:
        raise NotImplementedError

    def claimed_verdict(self, hold: Hold) -> Verdict:
        raise NotImplementedError

    def pending(self, now: float) -> tuple[int, int]:
        """Return how many of the agent's calls wait, and their bytes."""
        return 0, 0

    def rejection(self, fingerprint: str) -> str | None:
        """Return the comment of a rejection that still stands, or None if there is no such rejection."""
        return None

    def approvals(self, hold: Hold, terms: ApprovalTerms) -> int:
        """Return how many of the hold's approvals count under these terms."""
        raise NotImplementedError

    # What only a server has.

    def assignee(self, call: Call) -> str | None:
        """Return the account that decides a `by: user` hold, or None if there is none."""
        return ""

    def grant(self, fingerprints: list[str], taint: Taint) -> int | None:
        return None

    def definition_diff(self, call: Call, final_tool: str) -> str:
        """Return how the call's tool differs from its accepted definition. Empty if it does not."""
        return ""

    def definition_offers(self, call: Call, final_tool: str) -> tuple[str, ...]:
        """Return the fingerprints of the changes to the call's tools that no admin has accepted."""
        return ()

    def key_revoked(self, hold: Hold) -> bool:
        return False

    def may_be_rolled_back(self) -> bool:
        """Whether the store may be an old copy, which has forgotten later claims."""
        return False
