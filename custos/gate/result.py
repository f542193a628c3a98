"""What a gate says about one call."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from custos.call import Decision
from custos.gate.output import masked
from custos.protocol.answers import APPROVED_EDITED, Redaction
from custos.protocol.canonical import canonical

#: Statuses in which the tool may run.
RELEASED = ("allowed", "claimed")
_REFUSALS = {
    "denied": "Custos denied this call",
    "pending": "This call is waiting for a reviewer",
    "rejected": "This call was not approved",
    "expired": "This call expired",
    "cancelled": "This call was cancelled",
}
_DUPLICATE = "This call was already released, so the tool did not run again. Do not repeat it."
#: How much of a changed value a notice quotes.
QUOTED_CHARACTERS = 500


class Result(Struct, kw_only=True):
    """True when the tool may run, or has run. `decision` is the policy's; `status` is how it ended."""

    id: str
    tool: str
    args: dict[str, Any]
    decision: Decision
    status: str
    rule: str = ""
    reason: str = ""
    policy_hash: str = ""
    trace_id: str = ""
    #: In shadow mode, what the policy would have decided.
    advised: str = ""
    #: The limit that denied or held the call, and the seconds until it has room, if it will.
    limit: str = ""
    retry_after: float | None = None
    edited: bool = False
    #: What to tell the model, beside the output, if a reviewer or the policy changed the call. Else empty.
    notice: str = ""
    #: True for a held call that the caller must put to its own user, and then report with `Gate.answer`.
    ask: bool = False
    #: With `ask`, lines that tell the user what a shell line or coding tool would do, the reason first.
    explanation: list[str] = []
    #: The link to a held call's card.
    url: str = ""
    #: True if others may ask with this id, or resume it. Its card then outlives an interrupted caller.
    shared: bool = False
    #: True if it was resumed from its id, so that the arguments first asked for are not known.
    by_id: bool = False
    #: The session that its release taints. Empty if the call may have been asked for in another.
    session: str = ""
    token: str | None = None
    salt: str = ""
    scan: bool = False
    trusted: bool = False
    #: What the policy wants masked in the output. See `masked`.
    redact: Redaction | None = None
    result: Any = None
    # Wall-clock times, so that another process can carry on from a stored result.
    expires_at: float = 0
    released_at: float = 0

    @property
    def allowed(self) -> bool:
        return self.status in RELEASED

    @property
    def refusal(self) -> str:
        """Why the tool did not run, for the model to read. Empty when it may run."""
        if self.allowed:
            return ""
        if self.status == "duplicate":
            return _DUPLICATE
        rule = f" (rule {self.rule})" if self.rule and self.status == "denied" and not self.limit else ""
        reason = f": {self.reason.rstrip('.')}" if self.reason else ""
        if rule and self.reason == f"denied by rule {self.rule}":  # The reason of a rule that gives none.
            reason = ""
        return f"{_REFUSALS.get(self.status, _REFUSALS['denied'])}{rule}{reason}. The tool did not run."

    def masked(self, output: Any) -> Any:
        """Return the tool's output as the model may read it, with what the policy's `redact` names masked."""
        return masked(output, self.redact)

    def __bool__(self) -> bool:
        return self.allowed

    def __repr__(self) -> str:
        return f"<Result {self.tool} {self.status} rule={self.rule!r} reason={self.reason!r}>"


class Fingerprints(dict[str, str]):
    """Each described tool's fingerprint, by name, and the tools that a model is not to be shown."""

    #: Their definitions have changed, or hold an injection, and no admin has accepted them.
    changed: Sequence[str] = ()
    #: The policy denies every call of these.
    denied: Sequence[str] = ()


def change_notice(
    asked: tuple[str, dict[str, Any]],
    released: tuple[str, dict[str, Any]],
    *,
    edited: bool = False,
    comment: str = "",
) -> str:
    """Tell a model how the released tool and JSON arguments differ from those asked for, if they do."""
    (old_tool, old), (tool, new) = asked, released
    changes = [f"the tool is {tool}"] if tool != old_tool else []
    for name, value in new.items():
        if name not in old or canonical(old[name]) != canonical(value):
            text = canonical(value).decode()
            changes.append(f"{name} is {text[:QUOTED_CHARACTERS]}{'…' * (len(text) > QUOTED_CHARACTERS)}")
    changes += [f"{name} is left out" for name in old if name not in new]
    if not changes:
        return ""
    who = "A reviewer" if edited else "The policy"
    said = f" The reviewer's comment: {comment}" if comment not in ("", APPROVED_EDITED) else ""
    return f"{who} changed this call before Custos released it: {'; '.join(changes)}.{said}"
