"""Keeps the id of a pruned call from starting a call again.

An id that Custos drew begins with its time, so one value for each agent stands for all of those. An id that
a caller chose leaves a digest.
"""

from collections import defaultdict
from collections.abc import Collection

from accounts.models import Agent
from custos.evidence.records import drawn_at
from custos_base.db import insert, marks, query
from custos_base.digests import short_digest

REFUSAL = "this id belongs to a call so old that its answer has been pruned; a new call needs a new id"
#: An agent's `pruned_until` while only chosen ids of its have been pruned. It is below every drawn id.
_NONE_DRAWN = "0"


def is_drawn(call_id: str) -> bool:
    return drawn_at(call_id) is not None


def among(chosen: Collection[tuple[int, str]]) -> set[tuple[int, str]]:
    """Return those of these (agent's pk, chosen id) pairs that have been pruned."""
    pairs = {short_digest(*pair): pair for pair in chosen}
    sql = f"SELECT digest FROM decisions_prunedid WHERE digest IN ({marks(len(pairs))})"
    return {pairs[digest] for (digest,) in query(sql, list(pairs))}


def remember(pairs: Collection[tuple[int, str]]) -> None:
    """Call this in the transaction that deletes these calls, with their agents locked."""
    latest: dict[int, str] = defaultdict(str)
    for agent, call_id in pairs:
        latest[agent] = max(latest[agent], call_id if is_drawn(call_id) else _NONE_DRAWN)
    for agent, before in Agent.objects.filter(pk__in=latest).values_list("pk", "pruned_until"):
        if latest[agent] > before:  # Compared here, as a database may order text by its language's rules.
            Agent.objects.filter(pk=agent).update(pruned_until=latest[agent])
    digests = [(short_digest(*pair),) for pair in pairs if not is_drawn(pair[1])]
    insert("decisions_prunedid", ["digest"], digests, "ON CONFLICT DO NOTHING")
