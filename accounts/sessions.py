"""Agents' sessions in the database. `custos.lifecycle.taint` says how they change.

An agent may come back to a session after any time, so pruning keeps its taint under a digest. The queries
that run for every batch of calls are plain SQL.
"""

from collections.abc import Collection
from datetime import UTC, datetime

import msgspec
from django.db import connection

from accounts.models import Agent, AgentSession, PrunedSession
from custos.call import Taint
from custos.lifecycle.state import CLEAN, Session, SessionChange
from custos_base import encryption
from custos_base.db import ROWS_PER_STATEMENT, query
from custos_base.digests import short_digest

MAX_SOURCES = 20
MAX_SOURCE_LENGTH = 500

_COLUMNS = ("level", "suspicious", "counted", "reads", "approved_rules", "updated_at")
_SAVE = f"""INSERT INTO accounts_agentsession (agent_id, key, {", ".join(_COLUMNS)}, sources)
    VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s) ON CONFLICT (agent_id, key)
    DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in (*_COLUMNS, "sources"))}"""
_SOURCES = "SELECT sources FROM accounts_agentsession WHERE agent_id = %s AND key = %s"
_READ = f"""SELECT column1, column2, {", ".join(f"s.{name}" for name in _COLUMNS)},
        p.level, p.suspicious, p.reads, p.changed_at
    FROM (VALUES {{}}) AS wanted
    LEFT JOIN accounts_agentsession s ON s.agent_id = column1 AND s.key = column2
    LEFT JOIN accounts_prunedsession p ON s.id IS NULL AND p.digest = column3
    WHERE s.id IS NOT NULL OR p.digest IS NOT NULL"""
_read_rules = msgspec.json.Decoder(tuple[str, ...]).decode


def read(pairs: Collection[tuple[int, str]]) -> dict[tuple[int, str], Session]:
    """Return the session of each (agent's pk, key) pair. A pair that is left out is clean."""
    wanted, found = list(pairs), {}
    for start in range(0, len(wanted), ROWS_PER_STATEMENT):
        chunk = wanted[start : start + ROWS_PER_STATEMENT]
        for agent, key, level, suspicious, reports, reads, rules, at, *pruned in query(
            _READ.format(",".join(["(%s, %s, %s)"] * len(chunk))),
            [value for pair in chunk for value in (*pair, short_digest(*pair))],
        ):
            if level is None:
                found[agent, key] = Session(pruned[0], pruned[1], reads=pruned[2], changed_at=pruned[3])
                continue
            changed_at = (at if at.tzinfo else at.replace(tzinfo=UTC)).timestamp()
            found[agent, key] = Session(
                level, suspicious, tuple(reports.split()), reads, _read_rules(rules), changed_at
            )
    return found


def read_one(agent_pk: int, key: str) -> Session:
    return read([(agent_pk, key)]).get((agent_pk, key), CLEAN)


def levels(pairs: Collection[tuple[int, str]]) -> dict[tuple[int, str], Taint]:
    return {pair: session.level for pair, session in read(pairs).items()}


def find(agent: Agent, key: str) -> AgentSession | None:
    """Return a session's row or, if it has been pruned, an unsaved one with what is left of it."""
    if row := agent.sessions.filter(key=key).first():
        return row
    if left := PrunedSession.objects.filter(pk=short_digest(agent.pk, key)).first():
        at = datetime.fromtimestamp(left.changed_at, UTC)
        return AgentSession(agent=agent, key=key, level=left.level, suspicious=left.suspicious, updated_at=at)
    return None


def delete(agent: Agent, key: str) -> None:
    """Make a session clean. The caller holds the agent's lock, and records the change."""
    agent.sessions.filter(key=key).delete()
    PrunedSession.objects.filter(pk=short_digest(agent.pk, key)).delete()


def save(agent_pk: int, change: SessionChange) -> None:
    """Store a change. The caller holds the agent's lock, and records the change."""
    key, before, after = change.key, change.before, change.after
    known = [] if before.level == "clean" else _sources(agent_pk, key)
    listed = _with_source(known, change.source, raised=after.level != before.level)
    values = (
        after.level,
        after.suspicious,
        " ".join(after.reports),
        after.reads,
        msgspec.json.encode(after.approved_rules).decode(),
        connection.ops.adapt_datetimefield_value(datetime.fromtimestamp(after.changed_at, UTC)),
        encryption.encrypt(msgspec.json.encode(listed), context=_context(agent_pk, key)),
    )
    query(_SAVE, [agent_pk, key, *values])


def sources(agent: Agent, key: str) -> list[str]:
    """Return what tainted a session, oldest first."""
    return _sources(agent.pk, key)


def _sources(agent_pk: int, key: str) -> list[str]:
    for (encrypted,) in query(_SOURCES, [agent_pk, key]):
        if encrypted:
            return msgspec.json.decode(encryption.decrypt(encrypted, context=_context(agent_pk, key)))
    return []


def _with_source(known: list[str], source: str, *, raised: bool) -> list[str]:
    """Once the list is full, only a source that raises the level joins it, so none can be pushed out."""
    if len(source) > MAX_SOURCE_LENGTH:
        source = source[:MAX_SOURCE_LENGTH] + "…"
    if not source or source in known or (len(known) >= MAX_SOURCES and not raised):
        return known
    return [*known, source]


def _context(agent_pk: int, key: str) -> str:
    return f"session {agent_pk} {key}"
