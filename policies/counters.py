"""The counters of policies' limits, in the server's database. See `custos.lifecycle.counters`."""

import time
from collections.abc import Iterable
from zlib import crc32

from msgspec.structs import replace

from accounts import sessions
from accounts.models import Agent
from custos.call import Actor
from custos.lifecycle import usage
from custos.lifecycle.counters import Counters, CounterTables
from custos.lifecycle.state import Session, Share, State
from custos.policy import Policy
from custos.policy.model import Amount
from custos_base import encryption, secret, stored_hashes
from custos_base.db import database, query
from policies import store

_TABLES = CounterTables(
    query,
    lambda data, key: encryption.encrypt(data, context=f"counter {key}"),
    lambda data, key: encryption.decrypt(data, context=f"counter {key}"),
    counts="decisions_count",
    held="decisions_heldshare",
)
#: Sets these advisory locks apart from any others in the database.
_LOCK_CLASS = 0x4C494D


class _RotatedCounters(Counters):
    """A counter has rows under each secret that was current while it was added to. Its total is their sum."""

    def total(self, key: str, since: float) -> Amount:
        total = super().total
        return sum(total(form, since) for form in stored_hashes.forms(key))

    def load(self, windows: Iterable[tuple[str, float]]) -> None:
        forms, reveal = stored_hashes.forms, stored_hashes.reveal
        super().load((form, since) for key, since in windows for form in forms(reveal(key)))

    def add(self, shares: Iterable[Share]) -> None:
        super().add(_concealed(shares))

    def hold(self, hold: str, shares: Iterable[Share]) -> None:
        super().hold(hold, _concealed(shares))

    def held_by(self, hold: str) -> tuple[Share, ...]:
        return tuple(replace(share, key=stored_hashes.reveal(share.key)) for share in super().held_by(hold))

    def recent_keys(self) -> list[str]:
        return list(dict.fromkeys(map(stored_hashes.reveal, super().recent_keys())))


def _concealed(shares: Iterable[Share]) -> list[Share]:
    return [replace(share, key=stored_hashes.forms(share.key)[-1]) for share in shares]


def now(at: float | None = None) -> Counters:
    """Return the counters for one transaction."""
    return (_RotatedCounters if secret.current().version else Counters)(_TABLES, at or time.time())


def lock_shared(policies: Iterable[Policy]) -> None:
    """Keep other transactions away from the counters that these policies' agents share.

    An agent's own counters are guarded by its row's lock. Everyone locks agents first, then this, then cards.
    """
    if database().vendor != "sqlite":  # There, one transaction writes at a time.
        for number in sorted({crc32(each.id.encode()) >> 1 for each in policies if each.shares_counters}):
            query("SELECT pg_advisory_xact_lock(%s, %s)", [_LOCK_CLASS, number])


class CountedState(State):
    """An agent's sessions and counters as they are now, for work outside the agent API's batches."""

    def __init__(self, agent: Agent, policy: Policy | None) -> None:
        self.actor, self.policy, self._agent_pk = Actor(agent.name), policy, agent.pk
        self.now = time.time()
        self.counters = now(self.now)

    def blind(self, data: bytes) -> str:
        return encryption.blind(data)

    def session(self, key: str) -> Session:
        return sessions.read_one(self._agent_pk, key)

    def counted(self, key: str, since: float, now: float) -> Amount:
        return self.counters.total(key, since)


def usage_of(agent: Agent) -> list[usage.Usage]:
    """Return how full each limit of an agent's policy is."""
    policy = store.current(agent.policy)
    if policy is None or not policy.has_counters:
        return []
    state = CountedState(agent, policy)
    return usage.of_agent(state, policy, state.counters.recent_keys(), state.now)
