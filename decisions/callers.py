"""Who is asking, read anew by every batch, so that a revoked key or a new policy needs no invalidation."""

from collections.abc import Collection
from functools import cached_property

from django.db import DEFAULT_DB_ALIAS, connections
from django.utils import timezone

from accounts.models import Agent
from custos.call import Actor
from custos.policy import Policy
from custos_base.db import marks, query
from policies import store

_LOCK = """SELECT id FROM accounts_agent
    WHERE id IN (SELECT agent_id FROM accounts_agentkey WHERE digest IN ({})) ORDER BY id FOR NO KEY UPDATE"""
_READ = """SELECT k.digest, k.id, a.id, a.name, a.policy, a.owner_id, a.paused,
        EXISTS (SELECT 1 FROM accounts_switch WHERE all_paused),
        EXISTS (SELECT 1 FROM decisions_tooldefinition WHERE agent_id = a.id AND NOT (offered_hash = '')),
        p.current_hash, p.keep_inputs_days
    FROM accounts_agentkey k JOIN accounts_agent a ON a.id = k.agent_id
    LEFT JOIN policies_storedpolicy p ON p.name = a.policy
    WHERE k.revoked_at IS NULL AND (k.expires_at IS NULL OR k.expires_at > %s) AND k.digest IN ({})"""


class Caller:
    def __init__(self, row: tuple) -> None:
        self.key_id, self.pk, self.name, self.policy_name, self._owner_id, self._own_pause = row[1:7]
        all_paused, self.has_changed_tools, policy_hash, self.keeps_inputs = row[7:]
        self.paused = bool(self._own_pause or all_paused)
        self.actor = Actor(self.name)
        self.policy: Policy | None = store.by_hash(policy_hash) if policy_hash else None

    @cached_property
    def agent(self) -> Agent:
        fields = ["id", "name", "policy", "owner_id", "paused"]
        values = [self.pk, self.name, self.policy_name, self._owner_id, bool(self._own_pause)]
        return Agent.from_db(DEFAULT_DB_ALIAS, fields, values)


def find_callers(digests: Collection[str]) -> dict[str, Caller]:
    """The live keys among these. Their agents stay locked until the transaction ends."""
    places = marks(len(digests))
    database = connections[DEFAULT_DB_ALIAS]
    if database.features.has_select_for_update:
        # Two web processes take turns on one agent, so its ids, rate limits and taint can't race.
        query(_LOCK.format(places), list(digests))
    now = database.ops.adapt_datetimefield_value(timezone.now())
    return {row[0]: Caller(row) for row in query(_READ.format(places), [now, *digests])}
