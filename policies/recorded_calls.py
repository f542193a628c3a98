"""A policy's sealed decisions, as previews and replays read them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, islice

import msgspec

from custos.call import Actor, Call, Decision, RiskName, Taint
from custos.lifecycle.state import OPEN
from custos.protocol.records import DecisionRecord, Named
from ledger import index, queries
from ledger import store as records
from ledger.models import Archive, IndexRow
from policies.inputs import Lookup

PAGE = 500


class RecordedCall(DecisionRecord, kw_only=True):
    """A decision record that has all that a Custos server writes. In shadow mode `decision` is the advice."""

    call_id: str
    decision: Decision
    risk: RiskName
    taint: Taint = "clean"

    @property
    def time(self) -> float:
        return datetime.fromisoformat(self.ts).timestamp()

    @property
    def agent(self) -> Actor:
        return Actor(self.actor.id, self.actor.kind, self.actor.meta)

    def input(self, kept: Lookup) -> Call | None:
        return (
            kept.get(self.actor.id, self.call_id, self.time)
            if kept.has(self.actor.id, self.call_id)
            else None
        )


_decode = msgspec.json.Decoder(RecordedCall).decode


def read(line: bytes) -> RecordedCall | None:
    """None for a record of another kind, or a damaged one: reporting damage is the verifier's job."""
    try:
        return _decode(line)
    except ValueError:
        return None


def newest(name: str, since: datetime) -> Iterator[int]:
    """The numbers of the policy's decisions, newest first."""
    return (seq for seq, _ in queries.scan(type="decision", policy=name, since=since))


def newest_of_each(
    names: Collection[str], since: datetime, most: int, step: Callable[[], None]
) -> Iterator[tuple[str, list[int]]]:
    """Yield each policy with the first `most` of its `newest`, in one pass over the ledger for all of them.

    A policy is yielded as soon as it has that many. `step` is called before each page, and may raise.
    """
    found: dict[str, tuple[str, list[int]]] = {index.key(name): (name, []) for name in names}
    before = records.size()
    while found:
        step()
        rows = queries.records(before, type="decision", since=since).filter(policy__in=list(found))
        page = list(rows.order_by("-seq").values_list("seq", "policy")[:PAGE])
        for seq, key in page:
            if key in found:
                found[key][1].append(seq)
                if len(found[key][1]) == most:
                    yield found.pop(key)
        if len(page) < PAGE:
            break
        before = page[-1][0]
    yield from found.values()


def earlier(name: str, first: int, seconds: float, *, of_sessions: bool, most: int) -> list[int] | None:
    """Return the policy's decisions that calls from the record `first` on may count, oldest first.

    Those are the ones of the `seconds` before it, and with `of_sessions` all of the later calls' sessions.
    None says that there are more than `most`, or that some are archived.
    """
    decisions = queries.records(records.size(), type="decision", policy=name)
    began = datetime.fromisoformat(IndexRow.objects.get(seq=first).ts).timestamp()
    since = datetime.fromtimestamp(began - seconds, UTC)
    if Archive.objects.filter(latest__gte=queries.stamp(since)).exists():
        return None
    recent = queries.pages(
        queries.records(first, type="decision", policy=name, since=since), newest_first=True
    )
    found = set(islice(chain.from_iterable(recent), most + 1))
    if of_sessions:
        sessions = decisions.filter(seq__gte=first).values("session")
        found.update(
            decisions.filter(seq__lt=first, session__in=sessions).values_list("seq", flat=True)[: most + 1]
        )
    return sorted(found) if len(found) <= most else None


class Ending(msgspec.Struct):
    """What the later records say of a call. `claimed` and `ok` are a record's number and its time."""

    settled_at: float | None = None
    claimed: tuple[int, float] | None = None
    ok: tuple[int, float] | None = None
    edited: bool = False


def endings(calls: Sequence[RecordedCall]) -> dict[int, Ending]:
    """Return how these calls went on, by the numbers of their decisions."""
    found = {call.seq: Ending() for call in calls}
    # An agent may use an id again much later, so a record belongs to the latest decision before it.
    wanted = IndexRow.objects.filter(call_id__in={index.key(call.call_id) for call in calls})
    seqs = sorted(seq for seq, kind in wanted.values_list("seq", "type") if kind in _STEPS)
    latest: dict[tuple[str, str], Ending | None] = {}
    for start in range(0, len(seqs), PAGE):
        for seq, line in records.lines_at(seqs[start : start + PAGE]):
            try:
                step = _decode_step(line)
                at = datetime.fromisoformat(step.ts).timestamp()
            except ValueError:
                continue
            key = step.actor.id, step.call_id
            if step.type == "decision":
                latest[key] = found.get(seq)
            elif ending := latest.get(key):
                _note(ending, step, seq, at)
    return found


def _note(ending: Ending, step: "_Step", seq: int, at: float) -> None:
    ending.edited |= step.previous_args_hash is not None
    if step.type == "outcome":
        ending.ok = ending.ok or ((seq, at) if step.status == "ok" else None)
    elif step.status not in OPEN and ending.settled_at is None:
        ending.settled_at, ending.claimed = at, (seq, at) if step.status == "claimed" else None


class _Step(msgspec.Struct):
    ts: str
    actor: Named
    call_id: str
    type: str = "decision"
    status: str = ""
    previous_args_hash: str | None = None


_STEPS = ("decision", "approval", "outcome")
_decode_step = msgspec.json.Decoder(_Step).decode


def pages(name: str, seqs: Sequence[int]) -> Iterator[tuple[list[tuple[bytes, RecordedCall]], Lookup]]:
    """These records, as lines and read, a page at a time with the page's kept inputs."""
    rest = iter(seqs)
    while page := list(islice(rest, PAGE)):
        found = [(line, decided) for _, line in records.lines_at(page) if (decided := read(line))]
        yield found, Lookup(name, {decided.call_id for _, decided in found})
