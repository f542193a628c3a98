"""Limits: what a call adds to which counters, whether it fits, and when it would. They only tighten."""

from __future__ import annotations

from bisect import bisect_left
from functools import lru_cache
from math import ceil, inf
from typing import TYPE_CHECKING

from msgspec import json
from msgspec.structs import replace

from custos.call import DECISIONS, RATE_WINDOW_SECONDS, Decision
from custos.lifecycle.state import Share, State
from custos.policy.counting import Uncountable
from custos.policy.describing import duration
from custos.policy.facts import Facts
from custos.policy.model import RATE_LIMIT, Amount, Limit
from custos.protocol.canonical import sha256

if TYPE_CHECKING:
    from custos.policy.model import Verdict
    from custos.policy.policy import Policy


def start_of(window: float | None, now: float) -> float:
    """Return when a window starts. None is a whole session."""
    return -1.0 if window is None else now - window


@lru_cache(maxsize=256)
def _rate_limit(most: int, seconds: float) -> Limit:
    reason = f"the rate limit of {most} a minute is reached"
    return Limit(RATE_LIMIT, most, seconds, by=(("actor", "id"), ("tool",)), reason=reason)


def rate_limit(policy: Policy, tool: str) -> Limit | None:
    """Return the limit that a tool's `max_calls_per_min` stands for."""
    most = policy.tool(tool).max_calls_per_min
    return _rate_limit(most, RATE_WINDOW_SECONDS) if most else None


@lru_cache(maxsize=4096)
def _prefix(*names: str) -> str:
    return sha256(json.encode(names))[-8:]


def prefix_of(state: State, policy: Policy, limit: Limit) -> str:
    """Return how the keys of a limit's counters start, so that a page can find them. It hides nothing."""
    return _prefix(policy.id, limit.id, state.actor.id if limit.is_per_agent else "")


def share_of(state: State, policy: Policy, limit: Limit, values: list[str], amount: Amount) -> Share:
    """Return a share in the counter that these values name. Every version of the policy has the same one."""
    prefix = prefix_of(state, policy, limit)
    key = prefix + state.blind(json.encode((policy.id, limit.id, values)))
    return Share(key, amount, limit.per, limit.id, limit.max)


def tighten(
    state: State, policy: Policy, verdict: Verdict, facts: Facts, now: float, held: tuple[Share, ...] = ()
) -> tuple[tuple[Share, ...], list[Share]]:
    """Tighten `verdict` if the call does not fit. Return its shares, and those for which it is denied.

    `held` are the shares that the call already has, if it is being claimed or edited.
    """
    wanted, shares, refused = [], [], []
    if policy.has_rate_limits and (rate := rate_limit(policy, facts.tool)):
        wanted.append((rate, share_of(state, policy, rate, [state.actor.id, facts.tool], 1)))
    for compiled in policy.compiled_limits:
        limit = compiled.limit
        try:
            if found := compiled.share(facts):
                wanted.append((limit, share_of(state, policy, limit, *found)))
        except Uncountable as why:
            _restrict(policy, verdict, limit, "deny", f"the limit {limit.id} could not count {why}")
    countable = not verdict.limit
    for limit, share in wanted:
        own = next((each for each in held if each.key == share.key), None) if held else None
        if not (own and _covers(own, share)):
            used = state.counted(share.key, start_of(share.window, now), now) - (own.amount if own else 0)
            if used + share.amount > share.most:
                share = replace(share, over=True)
                _restrict(policy, verdict, limit, limit.over, _reason(limit))
                if limit.over == "deny":
                    refused.append(share)
        shares.append(share)
    # In shadow mode the call runs all the same, and so counts.
    return tuple(shares), refused if countable and verdict.decision == "deny" and not held else []


def _covers(own: Share, share: Share) -> bool:
    """Whether a held call's share was found to fit a limit that was no wider than it is now."""
    as_long = (own.window or inf) >= (share.window or inf)
    return not own.over and own.amount >= share.amount and own.most <= share.most and as_long


def _reason(limit: Limit) -> str:
    if limit.id == RATE_LIMIT and limit.reason:
        return limit.reason
    return f"the call would exceed the limit {limit.id}" + (f": {limit.reason}" if limit.reason else "")


def _restrict(policy: Policy, verdict: Verdict, limit: Limit, decision: Decision, reason: str) -> None:
    before = verdict.advised or verdict.decision
    if before == "deny" or (before == decision and verdict.limit):
        return
    # A reviewer must see both why the rule holds the call and that it is over the limit.
    verdict.reason = f"{verdict.reason}; {reason}" if before == decision and verdict.reason else reason
    verdict.limit = limit.id
    if verdict.advised:
        verdict.advised = max(before, decision, key=DECISIONS.index)
    elif decision == "deny":
        verdict.decision, verdict.approval = decision, None
    else:
        rule = policy.rules_by_id.get(verdict.rule)
        terms = verdict.approval or (rule and rule.approval) or policy.approval
        verdict.decision = decision
        verdict.approval = terms.for_a_reviewer()


def unapproved(shares: tuple[Share, ...], held: tuple[Share, ...]) -> str:
    """Return why a claim is refused if it would pass a limit that no person approved it to pass."""
    approved = {share.key: share.amount for share in held if share.over}
    for share in shares:
        if share.over and approved.get(share.key, -1) < share.amount:
            return f"it would now exceed the limit {share.limit}, which no reviewer saw; ask again"
    return ""


def room_for(state: State, refused: list[Share], now: float) -> tuple[str, float | None]:
    """Return when a denied call will fit if no other comes first: in words, and if known in seconds."""
    longest = 0.0
    for share in refused:
        if share.amount > share.most:
            return "this call alone is more than it allows, so waiting will not help", None
        if share.window is None:
            return "it has no room for this call in this session", None
        if (seconds := _wait(state, share, share.window, now)) is None:
            return "there may be room once the calls that wait for approval are settled", None
        longest = max(longest, seconds)
    return f"there will be room in {duration(longest)}", longest


def _wait(state: State, share: Share, window: float, now: float) -> float | None:
    def fits(since: float) -> bool:
        return state.counted(share.key, since, now) + share.amount <= share.most

    if not fits(now + window):  # Only held calls count then.
        return None
    step = 1 if window <= 600 else 60  # Each halving is a look-up, so long waits are rounded up to minutes.
    steps = range(1, ceil(window / step))
    return step * (1 + bisect_left(steps, True, key=lambda count: fits(now - window + count * step)))
