"""The optional input log: whole calls, encrypted, so that previews and replays are exact."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from django.db.models import Exists, OuterRef, QuerySet

from custos.call import Call, Taint
from custos_base import encryption
from custos_base.db import insert, marks, query, write
from policies.models import LoggedInput, StoredPolicy

DAY = 86400
#: Larger inputs are read one at a time, so that a page of them can't fill the memory.
SMALL_BYTES = 16384
#: An input is written in its decision's transaction. An agent may use a call's id again much later.
SAME_MOMENT_SECONDS = 300
ROWS_PER_ERASURE = 2000

_TABLE = LoggedInput._meta.db_table
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Call).decode


class KeptInput(NamedTuple):
    """`call.id` is the record's `call_id`; `taint` is the session's level when it was decided."""

    policy_name: str
    agent_name: str
    call: Call
    taint: Taint


def _context(agent_name: str, call_id: str | None) -> str:
    return f"input\0{agent_name}\0{call_id}"


def keep(rows: Sequence[KeptInput]) -> None:
    """Log calls, inside the transaction that records their decisions."""
    now = int(time.time())
    insert(
        _TABLE,
        ("policy", "agent", "call_id", "at", "encrypted"),
        [
            (
                name,
                agent,
                call.id,
                now,
                encryption.encrypt(_encode(call), context=_context(agent, call.id)),
            )
            for name, agent, call, _ in rows
        ],
    )


def _oldest_kept(policy_name: str) -> float:
    days = StoredPolicy.objects.filter(name=policy_name).values_list("keep_inputs_days", flat=True).first()
    return time.time() - days * DAY if days else 2**62


def retained(policy_name: str) -> QuerySet[LoggedInput]:
    """What is past its time is out of reach at once, whether or not the worker has erased it yet."""
    return LoggedInput.objects.filter(policy=policy_name, at__gte=_oldest_kept(policy_name))


class Lookup:
    """The retained inputs of a few hundred calls, each decrypted only when it is asked for."""

    def __init__(self, policy_name: str, call_ids: Collection[str]) -> None:
        self._rows: defaultdict[tuple[str, str], list[tuple[int, int, bytes | None]]] = defaultdict(list)
        if not call_ids:
            return
        oldest = _oldest_kept(policy_name)
        # Only the ids are in the WHERE clause, so that no planner prefers the index by age.
        for pk, policy, agent, call_id, at, encrypted in query(
            "SELECT id, policy, agent, call_id, at, CASE WHEN length(encrypted) <= %s THEN encrypted END"
            f" FROM {_TABLE} WHERE call_id IN ({marks(len(call_ids))})",
            [SMALL_BYTES, *call_ids],
        ):
            if policy == policy_name and at >= oldest:
                self._rows[agent, call_id].append((at, pk, encrypted))

    def has(self, agent_name: str, call_id: str) -> bool:
        return (agent_name, call_id) in self._rows

    def get(self, agent_name: str, call_id: str, decided_at: float) -> Call | None:
        rows = self._rows.get((agent_name, call_id))
        if not rows:
            return None
        at, pk, encrypted = min(rows, key=lambda row: abs(row[0] - decided_at))
        if abs(at - decided_at) > SAME_MOMENT_SECONDS:
            return None
        data = encrypted or LoggedInput.objects.filter(pk=pk).values_list("encrypted", flat=True).first()
        try:
            return _decode(encryption.decrypt(data, context=_context(agent_name, call_id))) if data else None
        except encryption.Damaged:  # A damaged row proves nothing, so its call counts as not kept.
            return None


def erase_expired() -> int:
    """Erase what is past its policy's retention, and all that a policy kept before its log was turned off."""
    with_inputs = StoredPolicy.objects.filter(Exists(LoggedInput.objects.filter(policy=OuterRef("name"))))
    return sum(map(erase_expired_of, with_inputs.values_list("name", flat=True)))


def erase_expired_of(policy_name: str) -> int:
    erased = 0
    expired = LoggedInput.objects.filter(policy=policy_name, at__lt=_oldest_kept(policy_name))
    # Short transactions, since agents' calls wait behind each.
    while chunk := list(expired.values_list("pk", flat=True)[:ROWS_PER_ERASURE]):
        with write():
            erased += LoggedInput.objects.filter(pk__in=chunk).delete()[0]
    return erased
