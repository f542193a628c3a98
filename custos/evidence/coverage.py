"""Coverage: when a gate was watching, when none was, and which released calls never reported back."""

import sqlite3
from bisect import bisect_left
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from itertools import chain, islice

from msgspec import Struct

from custos.errors import InvalidInput
from custos.evidence.archive_record import Archived
from custos.evidence.call_history import call_of, read_records
from custos.evidence.exports import Export
from custos.evidence.gate_runs import GateRuns, Period, State, as_seconds, as_text
from custos.evidence.lines import parse
from custos.evidence.report import Gap, count, rows
from custos.evidence.sealing import GAP
from custos.protocol.records import (
    AdminRecord,
    ApprovalRecord,
    AttestationRecord,
    DecisionRecord,
    OutcomeRecord,
    Record,
    read_record,
)

LISTED = 200
_OPEN_IN_MEMORY = 50_000


class Unfinished(Struct, gc=False):
    seq: int
    ts: str
    agent: str
    call_id: str
    tool: str


class Coverage(Struct):
    """`ok` unless a period is unwatched or records were lost. `unfinished` lists the latest of its count."""

    ok: bool
    attestations: int
    periods: list[Period]
    unfinished_count: int
    unfinished: list[Unfinished]
    gaps: list[Gap]
    #: Those of the verification, where one came first.
    notes: list[str] = []

    def seconds(self, state: State) -> float:
        return sum(period.seconds for period in self.periods if period.state == state)

    def judged(self) -> "Coverage":
        """Sets `ok`, once the periods' decisions are counted."""
        for period in self.periods:
            if period.state == "stopped" and period.decisions:
                period.state = "unwatched"  # Something was deciding, and did not attest.
        unwatched = any(period.state == "unwatched" for period in self.periods)
        self.ok = bool(self.attestations) and not self.gaps and not unwatched
        return self


class _Batch(Struct):
    records: int
    decisions: int
    first: str
    last: str


def coverage(
    export: Export,
    *,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    size: int | None = None,
    progress: Callable[[int], None] | None = None,
    runs: GateRuns | None = None,
) -> Coverage:
    """Finds the coverage from the first record to the last, or of the times given. It does not verify.

    A caller that will go on with later attestations passes the `runs` to fill.
    """
    runs = GateRuns() if runs is None else runs
    batches: list[_Batch] = []
    gaps, read, first, last = [], 0, "~", ""
    if archived := export.archived and Archived.read(export.archived):
        gaps, runs.after_archive = [Gap.of(parse(line.encode())) for line in archived.gaps], True
        if archived.attestation and isinstance(
            said := read_record(archived.attestation.encode()), AttestationRecord
        ):
            runs.add(said)
    with closing(_OpenCalls()) as open_calls:
        for lines, records in read_records(export, size):
            for line, record in zip(lines, records, strict=True):
                if isinstance(record, AttestationRecord):
                    runs.add(record)
                elif isinstance(record, AdminRecord) and record.action == GAP:
                    gaps.append(Gap.of(parse(line)))
                else:
                    open_calls.add(record)
            times = [record.ts for record in records]
            if times:
                decisions = list(map(type, records)).count(DecisionRecord)
                batches.append(batch := _Batch(len(records), decisions, min(times), max(times)))
                first, last, read = min(first, batch.first), max(last, batch.last), read + len(records)
            if progress:
                progress(read)
        if not read:
            return Coverage(False, 0, [], 0, [], [])
        start, end = as_seconds(since or first), as_seconds(until or last)
        if archived and start < as_seconds(first):
            raise InvalidInput(f"the records before {first} are archived: pass --archive DIR")
        if start > end or (start == end and (since or until)):
            raise InvalidInput(
                f"the ledger runs from {first} to {last}: give both ends of a period outside that"
            )
        unfinished_count, unfinished = open_calls.between(as_text(start), as_text(end))
    periods = list(runs.periods(start, end, first=as_seconds(first), last=max(as_seconds(last), end)))
    _count_decisions(periods, export, batches)
    match periods:
        case [Period(state="stopped", decisions=0) as opening, _, *_] if not since and opening.seconds < 1:
            del periods[0]  # The moment between a gate's making its ledger and attesting to its start.
    return Coverage(False, runs.attestations, periods, unfinished_count, unfinished, gaps).judged()


def _count_decisions(periods: list[Period], export: Export, batches: list[_Batch]) -> None:
    """Counts a batch at once if it lies within one period. Only the others are decoded a second time."""
    if not periods:
        return
    ends = [period.end for period in periods]
    lines = chain.from_iterable(export.batches())
    for batch in batches:
        part, at = list(islice(lines, batch.records)), bisect_left(ends, batch.last)
        if at < len(ends) and periods[at].start < batch.first and batch.last < ends[at]:
            periods[at].decisions += batch.decisions
            continue
        for record in map(read_record, part):
            if isinstance(record, DecisionRecord) and periods[0].start <= record.ts <= ends[-1]:
                at = bisect_left(ends, record.ts)
                on_the_edge = record.ts == ends[at] and periods[at].state != "watched" and at + 1 < len(ends)
                periods[at + on_the_edge].decisions += 1


class _OpenCalls:
    """Releases that have no outcome yet. Past a bound they wait in a temporary database."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, str], tuple[int, str, str, str, str]] = {}
        self._db = sqlite3.connect("")
        self._db.execute(
            "CREATE TABLE open (seq, ts, agent, call, tool, PRIMARY KEY (agent, call)) WITHOUT ROWID"
        )

    def add(self, record: Record) -> None:
        if (call := call_of(record)) is None:
            return
        if isinstance(record, OutcomeRecord):
            if self._open.pop(call, None) is None:
                self._db.execute("DELETE FROM open WHERE agent = ? AND call = ?", call)
        elif isinstance(record, DecisionRecord | ApprovalRecord) and record.releases:
            tool = record.final_tool if isinstance(record, DecisionRecord) else record.tool
            self._open[call] = (record.seq, record.ts, *call, tool)
            if len(self._open) >= _OPEN_IN_MEMORY:
                self._spill()

    def _spill(self) -> None:
        self._db.executemany("INSERT OR REPLACE INTO open VALUES (?, ?, ?, ?, ?)", self._open.values())
        self._open.clear()

    def between(self, start: str, end: str) -> tuple[int, list[Unfinished]]:
        self._spill()
        within = "FROM open WHERE ts BETWEEN ? AND ?"
        [(total,)] = self._db.execute(f"SELECT count(*) {within}", (start, end))
        newest = self._db.execute(f"SELECT * {within} ORDER BY seq DESC LIMIT {LISTED}", (start, end))
        return total, [Unfinished(*row) for row in newest][::-1]

    def close(self) -> None:
        self._db.close()


def duration(seconds: float) -> str:
    for unit, length in ("d", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.1f} s"


def describe(found: Coverage) -> list[str]:
    if found.gaps:
        headline = "NOT COVERED  records were lost in a restore"
    elif not found.attestations:
        headline = "NOT COVERED  no gate has attested to this ledger, so its silences prove nothing"
    elif not found.ok:
        headline = (
            f"NOT COVERED  nobody is known to have been watching for {duration(found.seconds('unwatched'))}"
        )
    else:
        watched, stopped = duration(found.seconds("watched")), duration(found.seconds("stopped"))
        until = f" up to {found.periods[-1].end}" if found.periods else ""
        headline = f"COVERED{until}  watched for {watched}, stopped in good order for {stopped}"
    labelled: list[tuple[str, object]] = [("GAP", gap) for gap in found.gaps]
    for period in found.periods:
        quiet = "nothing happened" if period.state == "watched" else "nobody was watching"
        happened = count(period.decisions, "decision") if period.decisions else quiet
        labelled.append(
            (period.state, f"{period.start} to {period.end}  {duration(period.seconds):>9}  {happened}")
        )
    if found.unfinished_count:
        shown = f"; the latest {LISTED} follow" if found.unfinished_count > LISTED else ""
        labelled.append(("no outcome", f"{count(found.unfinished_count, 'released call')}{shown}"))
    labelled += [("", f"{c.ts}  record {c.seq}  {c.agent}  {c.tool}  {c.call_id}") for c in found.unfinished]
    return rows(headline, labelled + [("note", note) for note in found.notes])
