"""Deletes what calls leave in the database, once it is as old as the records that are archived.

Whatever a later call could depend on leaves a digest, in the transaction that deletes it.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from accounts.models import Agent, AgentSession, PrunedSession
from approvals.models import OPEN, Approval, Grant, PrunedDenial
from approvals.notifications.models import Notice, SlackMessage
from custos.evidence import merkle
from custos.evidence.records import drawn_at
from custos.lifecycle.taint import SHARED
from custos_base.db import insert, write
from custos_base.digests import short_digest
from decisions import kept_answers, pruned_ids
from decisions.models import DecidedCall
from ledger import archives, index, jobs, queries
from ledger.models import DecisionCount, IndexRow, Record

#: Rows to a transaction. Agents' calls wait for it.
BATCH = 128
#: The pause after a transaction, as a multiple of the time that it took.
REST = 4
#: The overview shows 30 days of decision counts.
COUNTS_KEPT = timedelta(days=31)


def prune() -> None:
    """The worker's sweep. It does nothing unless CUSTOS_ARCHIVE_DIR is set."""
    if settings.CUSTOS_ARCHIVE_DIR:
        before = timezone.now() - timedelta(days=settings.CUSTOS_ARCHIVE_DAYS)
        _prune_calls(before)
        _prune_sessions(before)
        _prune_grant_records()
        _prune_decision_counts(min(before, timezone.now() - COUNTS_KEPT))


@contextmanager
def _step(agents: Collection[int] = ()) -> Iterator[None]:
    """A transaction that no batch of these agents overlaps, and then a pause for the gate's own writes."""
    with write():
        locked = Agent.objects.select_for_update(no_key=True).filter(pk__in=agents).order_by("pk")
        list(locked.values_list("pk"))
        began = time.monotonic()
        yield
    jobs.stopping.wait((time.monotonic() - began) * REST)


def _prune_calls(before: datetime) -> None:
    """Calls have no index by time, but their rows are in its order. This stops at the first recent one."""
    rows = DecidedCall.objects.order_by("pk").values_list("pk", "agent", "call_id", "answer", "approval_id")
    last, cutoff, reached_recent = 0, before.timestamp(), False
    while not (reached_recent or jobs.stopping.is_set()) and (page := list(rows.filter(pk__gt=last)[:BATCH])):
        last, old = page[-1][0], []
        for pk, agent, call_id, answer, approval in page:
            decided_at = kept_answers.decode(bytes(answer)).at
            # A time in the future is a clock's mistake, and must not hold back the old calls after it.
            reached_recent |= cutoff <= decided_at <= time.time()
            # An id from a clock that was ahead waits, or ids that are yet to be drawn would be refused.
            if max(decided_at, drawn_at(call_id) or 0) < cutoff:
                old.append((pk, agent, call_id, approval))
        if old:
            with _step({agent for _, agent, _, _ in old}):
                staying = _prune_approvals([row[3] for row in old if row[3]], before)
                old = [row for row in old if row[3] not in staying]
                pruned_ids.remember([(agent, call_id) for _, agent, call_id, _ in old])
                DecidedCall.objects.filter(pk__in=[row[0] for row in old]).delete()


def _prune_approvals(pks: list[int], before: datetime) -> set[int]:
    """Delete those of these approvals that are long over, with all that is theirs. Return the others."""
    if not pks:
        return set()
    rows = Approval.objects.filter(pk__in=pks)
    present = set(rows.select_for_update().order_by("pk").values_list("pk", flat=True))
    settled = rows.filter(expires_at__lt=before).exclude(status__in=OPEN)
    over = settled.filter(Q(grant=None) | Q(grant__ended_at__lt=before))
    found = list(over.values_list("pk", "call_fingerprint", "denial_stands"))
    denials = [(PrunedDenial.digest_of(fingerprint),) for _, fingerprint, stands in found if stands]
    insert(PrunedDenial._meta.db_table, ["digest"], denials, "ON CONFLICT DO NOTHING")
    gone = {pk for pk, _, _ in found}
    Notice.objects.filter(approval__in=gone).delete()
    SlackMessage.objects.filter(approval__in=gone).delete()
    Approval.objects.filter(pk__in=gone).only("pk").delete()
    return present - gone


def _prune_sessions(before: datetime) -> None:
    unchanged, last = AgentSession.objects.filter(updated_at__lt=before).order_by("pk"), 0
    named = unchanged.values_list("pk", "agent", "agent__name", "key")
    while not jobs.stopping.is_set() and (page := list(named.filter(pk__gt=last)[:BATCH])):
        last = page[-1][0]
        # Most calls leave their session's row as it is, so the ledger says which are in use.
        records = IndexRow.objects.filter(session__in=[index.key(key) for *_, key in page])
        used = set(records.filter(ts__gte=queries.stamp(before)).values_list("agent", "session").distinct())
        if idle := {pk: agent for pk, agent, name, key in page if (name, index.key(key)) not in used}:
            with _step(set(idle.values())):
                due = unchanged.filter(pk__in=idle)  # Read again, since a call may have changed one.
                _keep_taint(list(due.defer("sources")))
                due.delete()


def _keep_taint(rows: list[AgentSession]) -> None:
    left = {}
    for row in rows:
        # A shared session became clean after its first idle hour.
        if (row.level != "clean" or row.suspicious) and not row.key.startswith(SHARED):
            digest = short_digest(row.agent_id, row.key)
            left[digest] = (digest, int(row.updated_at.timestamp()), row.suspicious, row.reads, row.level)
    PrunedSession.objects.filter(pk__in=left).delete()
    columns = ("digest", "changed_at", "suspicious", "reads", "level")
    insert(PrunedSession._meta.db_table, columns, list(left.values()))


def _prune_grant_records() -> None:
    """Archiving leaves each `grant.create` in the database, so that pages can say who gave a used grant."""
    archived = archives.size()
    archived -= archived % (1 << merkle.LOWEST_STORED_LEVEL)  # Proofs need the lines of an unfinished block.
    uses = IndexRow.objects.filter(grant_id=OuterRef("grant_id"), type="decision")
    given = IndexRow.objects.filter(~Exists(uses), grant_id__gt="", type="admin", seq__lt=archived)
    unused = list(given.values_list("seq", "grant_id"))
    for start in range(0, len(unused), BATCH):
        page = {seq: int(grant or 0) for seq, grant in unused[start : start + BATCH]}
        present = set(Grant.objects.filter(pk__in=page.values()).values_list("pk", flat=True))
        if not jobs.stopping.is_set() and (gone := [seq for seq in page if page[seq] not in present]):
            with _step():
                IndexRow.objects.filter(seq__in=gone).delete()
                Record.objects.filter(seq__in=gone).delete()


def _prune_decision_counts(before: datetime) -> None:
    old = DecisionCount.objects.filter(hour__lt=before).values_list("pk", flat=True)
    while not jobs.stopping.is_set() and (page := list(old[:BATCH])):
        with _step():
            DecisionCount.objects.filter(pk__in=page).delete()
