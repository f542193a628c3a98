"""Finds which agent made a call, for those who know only the call's id."""

from collections.abc import Collection
from typing import Any

from custos.errors import InvalidInput
from ledger import archives, filters, queries, store


def agents_that_used(call_id: str, agent: str = "") -> set[str]:
    """Return the agents with such a call among the records that are not archived, or only `agent`."""
    wanted: dict[str, Any] = filters.parse({"call_id": call_id, "agent": agent}) | {"call_id": call_id}
    decisions = queries.records(store.size(), **wanted, type="decision").filter(seq__gte=archives.size())
    return {row.agent or "" for row in decisions}


def only(agents: Collection[str]) -> str:
    if len(agents) > 1:
        raise InvalidInput(f"several agents have used this id; pass --agent: {', '.join(sorted(agents))}")
    return next(iter(agents))
