"""Turns attestations into the periods in which a gate was watching, had stopped, or is not accounted for."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal

from msgspec import UNSET, Struct, structs

from custos.evidence.attestations import HEARTBEAT_SECONDS
from custos.evidence.lines import BadRecord
from custos.protocol.records import AttestationRecord

#: A process that is silent for longer than this many heartbeats was not watching.
TOLERANCE = 2

State = Literal["watched", "stopped", "unwatched"]


class Period(Struct):
    """`stopped`: every gate had said that it was stopping. `unwatched`: none says that it was running."""

    state: State
    start: str
    end: str
    seconds: float
    decisions: int = 0


class Run(Struct):
    """A stretch through which one process kept attesting."""

    start: float
    end: float
    patience: float
    stopped: bool = False
    began_alone: bool = False
    began_unseen: bool = False


class GateRuns(Struct):
    """What the attestations read so far say. It can be stored, and then given later ones."""

    attestations: int = 0
    runs: list[Run] = []
    #: For each process that has not said that it stopped, the position of its latest run.
    running: dict[str, int] = {}
    #: Whether earlier attestations were archived, so that a process may be met first at a heartbeat.
    after_archive: bool = False

    def add(self, record: AttestationRecord) -> None:
        said, at = record.attestation, as_seconds(record.ts)
        run = self.runs[self.running[said.instance]] if said.instance in self.running else None
        starts = said.reason in ("start", "startup")  # The second of each pair is custos-mcp's word.
        if run is None or starts or at - run.end > run.patience:
            interval = HEARTBEAT_SECONDS if said.interval_s is UNSET else said.interval_s
            run = Run(at, at, interval * TOLERANCE, began_alone=starts and said.alone is not False)
            run.began_unseen = self.after_archive and not starts
            self.running[said.instance] = len(self.runs)
            self.runs.append(run)
        run.end, run.stopped = max(run.end, at), said.reason in ("stop", "shutdown")
        if run.stopped:
            del self.running[said.instance]
        self.attestations += 1

    def periods(self, start: float, end: float, *, first: float, last: float) -> Iterator[Period]:
        """Divides the time from `start` to `end`, of a ledger that is known from `first` to `last`.

        Overlapping runs make one period. What follows is `stopped` only if none of them fell silent.
        """
        spans: list[tuple[State, float, float]] = [("unwatched", start, first)]
        reached, silent_until = first, float("-inf") if self.runs else float("inf")
        for run in [*self._runs_between(first, last), Run(last, last, 0, stopped=True)]:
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
                yield Period(state, as_text(begin), as_text(finish), round(finish - begin, 3))

    def _runs_between(self, first: float, last: float) -> list[Run]:
        runs = [
            structs.replace(run, start=first)
            if run.began_unseen and run.start - first <= run.patience
            else run
            for run in self.runs
        ]
        last_start = max((run.start for run in runs if run.began_alone), default=0)
        for at in self.running.values():
            # Its next heartbeat is not yet due, and nothing has started in its place: it may well be running.
            if 0 <= last - runs[at].end <= runs[at].patience and runs[at].end >= last_start:
                runs[at] = structs.replace(runs[at], end=last)
        return sorted(runs, key=lambda run: run.start)


def as_seconds(time: datetime | str) -> float:
    try:
        moment = datetime.fromisoformat(time) if isinstance(time, str) else time
        moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadRecord("malformed", f"{time!r} is not a time") from None
    # To the millisecond, as in records. Any finer, and the last moment of 9999 rounds out of the calendar.
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000).timestamp()


def as_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
