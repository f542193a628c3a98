"""Limits: what a call adds to which counters, and whether it fits. They only tighten a verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING

from custos.call import RATE_WINDOW_SECONDS
from custos.lifecycle.state import Share, State
from custos.protocol.canonical import sorted_json

if TYPE_CHECKING:
    from custos.policy import Policy, Verdict


def shares_of(state: State, policy: Policy, verdict: Verdict) -> tuple[Share, ...]:
    """Return what the call, as rewritten, adds to each counter."""
    if not verdict.counted:
        return ()
    return (Share(state.blind(sorted_json(["rate", state.agent_key, verdict.tool])), 1, RATE_WINDOW_SECONDS),)


def apply(state: State, policy: Policy, verdict: Verdict, now: float) -> tuple[Share, ...]:
    """Tighten `verdict` if the call does not fit its limits, and return its shares."""
    shares = shares_of(state, policy, verdict)
    for share in shares:
        most = policy.tool(verdict.tool).max_calls_per_min or 0
        if verdict.advised != "deny" and state.counted(share.key, now - RATE_WINDOW_SECONDS, now) >= most:
            verdict.reason = f"the rate limit of {most} a minute is reached"
            if verdict.advised:
                verdict.advised = "deny"
            else:
                verdict.decision, verdict.approval = "deny", None
    return shares
