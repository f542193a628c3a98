"""The lifecycle's state in memory, for `TrustBoundary`, `DecisionPipeline` and previews."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from custos.call import Actor
from custos.lifecycle.state import CLEAN, Session, Share, State, Step
from custos.policy.model import Amount
from custos.protocol.canonical import derive_salt

if TYPE_CHECKING:
    from custos.policy.policy import Policy


class _Counter:
    __slots__ = ("shares", "total")

    def __init__(self) -> None:
        #: When each share was released, its amount, and when it stops counting.
        self.shares: deque[tuple[float, Amount, float]] = deque()
        self.total: Amount = 0


class MemoryState(State):
    """One thread at a time may use it. Its times must not go back. `secret` keys the salts of records."""

    def __init__(self, actor: Actor, policy: Policy | None = None, secret: bytes = b"") -> None:
        self.actor, self.policy, self.secret = actor, policy, secret
        self.sessions: dict[str, Session] = {}
        self._counters: dict[str, _Counter] = {}
        #: By counter, when each waiting call expires, and its amount.
        self._held: dict[str, list[tuple[float, Amount]]] = {}

    def for_agent(self, actor: Actor) -> MemoryState:
        """Return another agent's state, which shares this one's counters."""
        other = MemoryState(actor, self.policy, self.secret)
        other._counters, other._held = self._counters, self._held
        return other

    def salt(self, subject: str) -> bytes:
        return derive_salt(self.secret, self.actor.id, subject)

    def blind(self, data: bytes) -> str:
        """Return the data itself: nothing here is ever stored."""
        return data.decode("latin-1")

    def session(self, key: str) -> Session:
        return self.sessions.get(key, CLEAN)

    def counted(self, key: str, since: float, now: float) -> Amount:
        held = sum(amount for until, amount in self._held[key] if until > now) if key in self._held else 0
        if (counter := self._counters.get(key)) is None:
            return held
        while counter.shares and counter.shares[0][2] <= now:
            counter.total -= counter.shares.popleft()[1]
        total = counter.total + held
        for at, amount, _ in counter.shares:
            if at > since:
                break
            total -= amount
        return total

    def count_as_held(self, shares: tuple[Share, ...], until: float) -> None:
        for share in shares:
            self._held.setdefault(share.key, []).append((until, share.amount))

    def commit(self, step: Step, now: float) -> None:
        if step.session:
            self.sessions[step.session.key] = step.session.after
        for share in step.shares:
            counter = self._counters.get(share.key) or self._counters.setdefault(share.key, _Counter())
            counter.shares.append(
                (now, share.amount, float("inf") if share.window is None else now + share.window)
            )
            counter.total += share.amount
