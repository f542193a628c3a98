"""The taint of agents' sessions. It only rises, until an admin resets it.

An agent may come back to a session after any time, so no tainted row is ever pruned. The queries that
run for every batch of calls are plain SQL.
"""

from collections.abc import Collection
from itertools import chain

import msgspec
from django.db import connection
from django.utils import timezone

from accounts.models import Agent, AgentSession
from custos.call import Taint, raised_taint
from custos.evidence.records import event
from custos.protocol.canonical import salted
from custos_base import encryption
from custos_base.db import ROWS_PER_STATEMENT, query, write
from ledger.recording import record

MAX_SOURCES = 20
MAX_SOURCE_LENGTH = 500
MAX_SUSPICIOUS = 1_000_000
REPORTS_KEPT = 8

_INSERT = """INSERT INTO accounts_agentsession
    (level, suspicious, counted, sources, updated_at, agent_id, key)
    VALUES (%s, %s, %s, %s, %s, %s, %s) ON CONFLICT (agent_id, key) DO NOTHING RETURNING id"""
_UPDATE = """UPDATE accounts_agentsession SET level = %s, suspicious = %s, counted = %s, sources = %s,
    updated_at = %s WHERE agent_id = %s AND key = %s RETURNING id"""
_SELECT = (
    "SELECT level, suspicious, counted, sources FROM accounts_agentsession WHERE agent_id = %s AND key = %s"
)


def levels(pairs: Collection[tuple[int, str]]) -> dict[tuple[int, str], Taint]:
    """The level of each (agent's pk, session) pair. A pair that is left out is clean."""
    wanted = list(pairs)
    found: dict[tuple[int, str], Taint] = {}
    for start in range(0, len(wanted), ROWS_PER_STATEMENT):
        chunk = wanted[start : start + ROWS_PER_STATEMENT]
        rows = query(
            f"SELECT agent_id, key, level FROM (VALUES {','.join(['(%s, %s)'] * len(chunk))}) AS wanted "
            "JOIN accounts_agentsession ON agent_id = wanted.column1 AND key = wanted.column2",
            list(chain(*chunk)),
        )
        found.update(((agent, key), level) for agent, key, level in rows)
    return found


def report(
    agent: Agent,
    key: str,
    *,
    level: Taint,
    source: str,
    suspicious: int = 0,
    trace_id: str | None = None,
    report_id: str | None = None,
) -> Taint:
    """Take note of what a session has read, and return its level, which is never lower than before."""
    if connection.in_atomic_block:  # A savepoint would double the statements of the agents' batch.
        return _report(agent, key, level, source, suspicious, trace_id, report_id)
    with write():
        return _report(agent, key, level, source, suspicious, trace_id, report_id)


def _report(
    agent: Agent,
    key: str,
    level: Taint,
    source: str,
    suspicious: int,
    trace_id: str | None,
    report_id: str | None,
) -> Taint:
    lock = " FOR UPDATE" if connection.features.has_select_for_update else ""
    while True:
        rows = query(_SELECT + lock, [agent.pk, key])
        before, seen, counted, encrypted = rows[0] if rows else ("clean", 0, "", b"")
        if level == "clean" and suspicious <= 0:
            return before
        if report_id and suspicious > 0:
            if (mark := encryption.blind(report_id.encode())[:16]) in counted.split():
                return before
            counted = " ".join([mark, *counted.split()][:REPORTS_KEPT])
        count = min(seen + max(suspicious, 0), MAX_SUSPICIOUS)
        after = raised_taint(before, level, count)
        known = _opened(agent, key, encrypted)
        listed = _with_source(known, source, raised=after != before)
        if (after, count, listed) == (before, seen, known):
            return after
        encrypted = encryption.encrypt(msgspec.json.encode(listed), context=_context(agent, key))
        now = connection.ops.adapt_datetimefield_value(timezone.now())
        # The INSERT loses when another process has just tainted the same new session: read again.
        if query(_UPDATE if rows else _INSERT, [after, count, counted, encrypted, now, agent.pk, key]):
            break
    if after != before:
        source_hash = salted(encryption.salt_for(agent.name, f"\0session\0{key}"), source.encode())
        actor = {"id": agent.name}
        record(
            event("taint", trace_id=trace_id, actor=actor, session=key, level=after, source_hash=source_hash)
        )
    return after


def sources(agent: Agent, key: str) -> list[str]:
    """What tainted a session, oldest first."""
    encrypted = AgentSession.objects.filter(agent_id=agent.pk, key=key).values_list("sources", flat=True)
    return _opened(agent, key, encrypted.first() or b"")


def _with_source(known: list[str], source: str, *, raised: bool) -> list[str]:
    """Once the list is full, only a source that raises the level joins it, so none can be pushed out."""
    if len(source) > MAX_SOURCE_LENGTH:
        source = source[:MAX_SOURCE_LENGTH] + "…"
    if not source or source in known or (len(known) >= MAX_SOURCES and not raised):
        return known
    return [*known, source]


def _opened(agent: Agent, key: str, encrypted: bytes | memoryview) -> list[str]:
    return (
        msgspec.json.decode(encryption.decrypt(encrypted, context=_context(agent, key))) if encrypted else []
    )


def _context(agent: Agent, key: str) -> str:
    return f"session {agent.pk} {key}"
