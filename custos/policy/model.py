"""A loaded policy's parts, and the verdict on a call."""

from fractions import Fraction
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from custos.call import Actor, Call, Decision, RiskName, Taint
from custos.policy.conditions import ALWAYS, Condition
from custos.policy.facts import Path
from custos.policy.problems import Place

Amount = int | Fraction
Outcome = Literal["ok", "error", "running"]
AGENT = (("actor",), ("actor", "id"))
#: The id of the limit that a tool's `max_calls_per_min` stands for.
RATE_LIMIT = "max_calls_per_min"
Action = Literal["allow", "needs_approval", "deny", "redirect", "transform"]
#: What a risky call gets after untrusted content. With `rules`, only the policy's rules weigh taint.
OnTaint = Literal["rules", "needs_approval", "deny"]


class Remember(Struct, frozen=True):
    """The widest grant that a reviewer may give."""

    max_seconds: float = 3600
    max_uses: int | None = None


class ApprovalTerms(Struct, frozen=True):
    """Who decides a held call, and by when. Times are in seconds."""

    group: str | None = None
    quorum: int = 1
    timeout: float = 900
    escalate_after: float | None = None
    escalate_group: str | None = None
    not_owner: bool = False
    remember: Remember | None = None
    by: Literal["reviewer", "user"] = "reviewer"
    #: With `until_new_content`, a yes covers the rule's calls until the session next reads outside content.
    lasts: Literal["once", "until_new_content"] = "once"
    #: The values that notifications may carry. `("args",)` is all the arguments.
    show: tuple[Path, ...] = ()

    @property
    def permits_grants(self) -> bool:
        return self.remember is not None and self.quorum == 1

    def for_a_reviewer(self) -> "ApprovalTerms":
        """Return these terms for a hold that only a reviewer's own look at this call may lift."""
        return replace(self, by="reviewer", lasts="once", remember=None)

    def is_as_strict_as(self, other: "ApprovalTerms") -> bool:
        """Whether an approval on these terms would also meet the other terms."""
        return (
            self.by == other.by
            and other.group in (None, self.group)
            and (other.group is None or self.escalate_group in (None, other.escalate_group))
            and self.quorum >= other.quorum
            and self.not_owner >= other.not_owner
            and self.remember in (None, other.remember)
            and self.lasts in ("once", other.lasts)
        )


class Rule(Struct, frozen=True):
    """`source` is its file's position in `Policy.sources`, and `place` where it stands in that file."""

    id: str
    decision: Action
    when: Condition = ALWAYS
    reason: str = ""
    description: str = ""
    approval: ApprovalTerms | None = None
    taints: bool = False
    to: str | None = None
    set: tuple[tuple[Path, Any], ...] = ()
    unset: tuple[Path, ...] = ()
    #: The values that go on the ledger in clear.
    record: tuple[Path, ...] = ()
    source: int = 0
    place: Place = ()


class Limit(Struct, frozen=True):
    """An entry of `limits:`. `per` is in seconds, and None for a session."""

    id: str
    max: Amount
    per: float | None
    when: Condition = ALWAYS
    #: What is added up. Without it, calls are counted.
    sum: Path | None = None
    by: tuple[Path, ...] = (("actor", "id"),)
    over: Literal["needs_approval", "deny"] = "deny"
    reason: str = ""
    description: str = ""
    source: int = 0
    place: Place = ()

    @property
    def is_per_agent(self) -> bool:
        return any(path in AGENT for path in self.by)


class Tool(Struct, frozen=True):
    """An entry of `tools:`. The name may be a glob."""

    name: str
    risk: RiskName | None = None
    trusted: bool = False
    targets: tuple[str, ...] = ()
    max_calls_per_min: int | None = None


class PolicyTest(Struct, frozen=True):
    """An entry of `tests:`, or one call of its sequence. A sequence is its last call and `earlier`."""

    call: Call
    #: Only an earlier call may go without.
    expect: Decision | None = None
    name: str = ""
    rule: str | None = None
    taint: Taint = "clean"
    actor: Actor = Actor("agent")
    limit: str | None = None
    #: The seconds that pass before the call, and how often it is made.
    wait: float = 0
    times: int = 1
    #: How the call ends if it is released, and whether a person approves it if it is held.
    outcome: Outcome = "ok"
    approved: bool | None = None
    earlier: "tuple[PolicyTest, ...]" = ()


class Ruling(Struct, frozen=True):
    """What the rules, Cedar or OPA said, before trust is weighed."""

    decision: Decision
    rule: str
    reason: str
    approval: ApprovalTerms | None = None
    taints: bool = False


class Verdict(Struct):
    """The answer to one call. `reason` never holds an argument's value."""

    decision: Decision
    #: The rule that matched, also when trust tightened its decision. Empty for the default.
    rule: str
    reason: str
    #: What is to run, after rewrites.
    tool: str
    args: dict[str, Any]
    rewritten: bool = False
    #: What a policy in shadow mode would have answered.
    advised: Decision | None = None
    risk: RiskName = "high"
    #: Set exactly when the decision is `needs_approval`.
    approval: ApprovalTerms | None = None
    #: Running the tool taints the session, and its output is to be scanned.
    taints: bool = False
    #: The tool's output may vouch for later arguments.
    trusted: bool = False
    targets: tuple[str, ...] = ()
    unvouched: tuple[str, ...] = ()
    #: The limit that denied or held the call.
    limit: str = ""
