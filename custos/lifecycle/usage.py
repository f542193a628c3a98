"""How full limits are, for people: on a held call's card, on an agent's page and in explanations."""

from collections.abc import Iterable

from msgspec import Struct

from custos.lifecycle import limits
from custos.lifecycle.state import Share, State
from custos.policy.describing import decimal, describe_limit, duration
from custos.policy.model import AGENT, Amount, Limit
from custos.policy.patterns import is_glob
from custos.policy.policy import Policy

#: So many of a limit's counters are compared to find the fullest.
_MOST_COMPARED = 50


class Usage(Struct, frozen=True):
    """`used` includes calls that are held. On a card it leaves out that card's call, which adds `own`."""

    limit: str
    used: Amount
    most: Amount
    window: float | None
    own: Amount | None = None
    #: What the limit allows, in words.
    terms: str = ""
    #: The limit has many counters, and this is the fullest of those that were used lately.
    fullest: bool = False

    @property
    def over(self) -> bool:
        return self.used + (self.own or 0) > self.most

    @property
    def percent(self) -> int:
        """How full the limit is, with the card's call, from 0 to 100."""
        total = self.used + (self.own or 0)
        return 100 if total >= self.most else int(100 * total // self.most)

    def __str__(self) -> str:
        period = f"the last {duration(self.window)}" if self.window else "a session"
        text = f"{decimal(self.used)} of {decimal(self.most)} used in {period}"
        return text if self.own is None else f"{text}, and this call adds {decimal(self.own)}"


def of_shares(state: State, shares: Iterable[Share], now: float, *, counted: bool) -> list[Usage]:
    """Return the limits that a call has shares in. `counted` says that those are in the counters already."""
    known = {limit.id: describe_limit(limit) for limit in state.policy.limits} if state.policy else {}
    found = []
    for share in shares:
        if share.limit:
            used = max(0, _total(state, share.key, share.window, now) - (share.amount if counted else 0))
            terms = known.get(share.limit, "")
            found.append(Usage(share.limit, used, share.most, share.window, share.amount, terms))
    return sorted(found, key=lambda usage: (not usage.over, usage.limit))


def of_agent(state: State, policy: Policy, recent_keys: list[str], now: float) -> list[Usage]:
    """Return each of the policy's limits as it stands for the agent, and then its tools' rates."""
    found = [_of_limit(state, policy, limit, recent_keys, now) for limit in policy.limits]
    for tool in policy.tools:
        if not is_glob(tool.name) and (rate := limits.rate_limit(policy, tool.name)):
            key = limits.share_of(state, policy, rate, [state.actor.id, tool.name], 0).key
            terms = f"at most {rate.max} calls a minute"
            found.append(Usage(tool.name, _total(state, key, rate.per, now), rate.max, rate.per, None, terms))
    return found


def _of_limit(state: State, policy: Policy, limit: Limit, recent_keys: list[str], now: float) -> Usage:
    many = limit.per is None or not set(limit.by) <= set(AGENT)
    if many:
        prefix = limits.prefix_of(state, policy, limit)
        keys = [key for key in recent_keys if key.startswith(prefix)][:_MOST_COMPARED]
    else:
        keys = [limits.share_of(state, policy, limit, [state.actor.id] * len(limit.by), 0).key]
    used = max((_total(state, key, limit.per, now) for key in keys), default=0)
    return Usage(limit.id, used, limit.max, limit.per, None, describe_limit(limit), many)


def _total(state: State, key: str, window: float | None, now: float) -> Amount:
    return state.counted(key, limits.start_of(window, now), now)
