"""What a gate says about one call."""

from typing import Any

from msgspec import Struct

from custos.call import Decision

#: Statuses in which the tool may run.
RELEASED = ("allowed", "claimed")
_REFUSALS = {
    "denied": "Custos denied this call",
    "pending": "This call is waiting for a reviewer",
    "rejected": "This call was not approved",
    "expired": "No reviewer decided in time, so this call expired",
    "cancelled": "This call was cancelled",
}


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
    edited: bool = False
    token: str | None = None
    salt: str = ""
    scan: bool = False
    trusted: bool = False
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
        rule = f" (rule {self.rule})" if self.rule and self.status == "denied" else ""
        reason = f": {self.reason.rstrip('.')}" if self.reason else ""
        return f"{_REFUSALS.get(self.status, _REFUSALS['denied'])}{rule}{reason}. The tool did not run."

    def __bool__(self) -> bool:
        return self.allowed

    def __repr__(self) -> str:
        return f"<Result {self.tool} {self.status} rule={self.rule!r} reason={self.reason!r}>"
