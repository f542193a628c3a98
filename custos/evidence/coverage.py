"""Coverage: when a gate was watching, when none was, and which released calls never reported back."""

import sqlite3
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct, json

from custos.errors import InvalidInput
from custos.evidence.call_history import Step, read_steps
from custos.evidence.exports import Export
from custos.evidence.lines import BadRecord, following_the_format, parse
from custos.evidence.report import Gap, count, rows
from custos.evidence.sealing import GAP

#: A process that is silent for longer than this many heartbeats was not watching.
TOLERANCE = 2
LISTED = 200
_OPEN_IN_MEMORY = 50_000

State = Literal["watched", "stopped", "unwatched"]


class Period(Struct):
    """`stopped`: every gate had said that it was stopping. `unwatched`: none says that it was running."""

    state: State
    start: str
    end: str
    seconds: float
    decisions: int = 0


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

    def seconds(self, state: State) -> float:
        return sum(period.seconds for period in self.periods if period.state == state)


class _Attested(Struct):
    """The defaults are for custos-mcp's attestations."""

    reason: str = ""
    instance: str = ""
    interval_s: int = 60
    alone: bool = True


class _Attestation(Struct):
    attestation: _Attested


_read_attestation = json.Decoder(_Attestation).decode


@dataclass(slots=True)
class _Run:
    """A stretch through which one process kept attesting."""

    start: float
    end: float
    patience: float
    stopped: bool = False
    began_alone: bool = False


def coverage(
    export: Export,
    *,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    size: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> Coverage:
    """Coverage from the first record to the last, or of the times given. It does not verify the ledger."""
    runs: list[_Run] = []
    latest: dict[str, _Run] = {}
    gaps, attestations, read, first, last = [], 0, 0, "~", ""
    with closing(_OpenCalls()) as open_calls:
        for lines, steps in read_steps(export, size):
            for line, step in zip(lines, steps, strict=True):
                if step.type == "attestation":
                    attestations += 1
                    _attest(line, step, runs, latest)
                elif step.action == GAP:
                    gaps.append(Gap.of(parse(line)))
                else:
                    open_calls.add(step)
            times = [step.ts for step in steps]
            first, last, read = min([first, *times]), max([last, *times]), read + len(steps)
            if progress:
                progress(read)
        if not read:
            return Coverage(False, 0, [], 0, [], [])
        start, end = _seconds(since or first), _seconds(until or last)
        if start > end or (start == end and (since or until)):
            raise InvalidInput(
                f"the ledger runs from {first} to {last}: give both ends of a period outside that"
            )
        unfinished_count, unfinished = open_calls.between(_text(start), _text(end))
    horizon = max(_seconds(last), end)
    last_start = max((run.start for run in runs if run.began_alone), default=0)
    for run in latest.values():
        # Its next heartbeat is not yet due, and nothing has started in its place: it may well be running.
        if horizon - run.end <= run.patience and run.end >= last_start:
            run.end = horizon
    periods = list(_periods(runs, start, end, _seconds(first), horizon))
    _count_decisions(periods, export, read)
    ok = bool(attestations) and not gaps and all(period.state != "unwatched" for period in periods)
    return Coverage(ok, attestations, periods, unfinished_count, unfinished, gaps)


def _attest(line: bytes, step: Step, runs: list[_Run], latest: dict[str, _Run]) -> None:
    with following_the_format(step.seq):
        said = _read_attestation(line).attestation
    at, run = _seconds(step.ts), latest.get(said.instance)
    starts = said.reason in ("start", "startup")
    if run is None or starts or at - run.end > run.patience:
        runs.append(run := _Run(at, at, said.interval_s * TOLERANCE, began_alone=starts and said.alone))
        latest[said.instance] = run
    run.end, run.stopped = max(run.end, at), said.reason in ("stop", "shutdown")
    if run.stopped:
        del latest[said.instance]


def _periods(runs: list[_Run], start: float, end: float, first: float, last: float) -> Iterator[Period]:
    """Overlapping runs make one period. What follows is `stopped` only if none of them fell silent."""
    spans: list[tuple[State, float, float]] = [("unwatched", start, first)]
    reached, silent_until = first, float("-inf") if runs else float("inf")
    for run in [*sorted(runs, key=lambda run: run.start), _Run(last, last, 0, stopped=True)]:
        if run.start > reached:
            spans.append(("unwatched" if silent_until >= reached else "stopped", reached, run.start))
        if spans[-1][0] == "watched":
            spans[-1] = ("watched", spans[-1][1], max(reached, run.end))
        else:
            spans.append(("watched", run.start, run.end))
        reached = max(reached, run.end)
        if not run.stopped:
            silent_until = max(silent_until, run.end + run.patience)
    for state, begin, finish in spans:
        begin, finish = max(begin, start), min(finish, end)
        if begin < finish:
            yield Period(state, _text(begin), _text(finish), round(finish - begin, 3))


def _count_decisions(periods: list[Period], export: Export, size: int) -> None:
    if not periods:
        return
    ends = [period.end for period in periods]
    for _, steps in read_steps(export, size):
        for step in steps:
            if step.type == "decision" and periods[0].start <= step.ts <= ends[-1]:
                at = bisect_left(ends, step.ts)
                on_the_edge = step.ts == ends[at] and periods[at].state != "watched" and at + 1 < len(ends)
                periods[at + on_the_edge].decisions += 1
    for period in periods:
        if period.state == "stopped" and period.decisions:
            period.state = "unwatched"  # something was deciding, and did not attest


class _OpenCalls:
    """Releases that have no outcome yet. Past a bound they wait in a temporary database."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, str], Step] = {}
        self._db = sqlite3.connect("")
        self._db.execute(
            "CREATE TABLE open (seq, ts, agent, call, tool, PRIMARY KEY (agent, call)) WITHOUT ROWID"
        )

    def add(self, step: Step) -> None:
        if (call := step.call) is None:
            return
        if step.type == "outcome":
            if self._open.pop(call, None) is None:
                self._db.execute("DELETE FROM open WHERE agent = ? AND call = ?", call)
        elif step.releases:
            self._open[call] = step
            if len(self._open) >= _OPEN_IN_MEMORY:
                self._spill()

    def _spill(self) -> None:
        found = [(s.seq, s.ts, *call, (s.rewritten or s).tool) for call, s in self._open.items()]
        self._db.executemany("INSERT OR REPLACE INTO open VALUES (?, ?, ?, ?, ?)", found)
        self._open.clear()

    def between(self, start: str, end: str) -> tuple[int, list[Unfinished]]:
        self._spill()
        within = "FROM open WHERE ts BETWEEN ? AND ?"
        [(total,)] = self._db.execute(f"SELECT count(*) {within}", (start, end))
        newest = self._db.execute(f"SELECT * {within} ORDER BY seq DESC LIMIT {LISTED}", (start, end))
        return total, [Unfinished(*row) for row in newest][::-1]

    def close(self) -> None:
        self._db.close()


def _seconds(time: datetime | str) -> float:
    try:
        moment = datetime.fromisoformat(time) if isinstance(time, str) else time
        moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadRecord("malformed", f"{time!r} is not a time") from None
    # To the millisecond, as in records. Any finer, and the last moment of 9999 rounds out of the calendar.
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000).timestamp()


def _text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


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
        headline = f"COVERED  watched for {watched}, stopped in good order for {stopped}"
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
    return rows(headline, labelled)
