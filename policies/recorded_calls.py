"""A policy's sealed decisions, as previews and replays read them."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

import msgspec

from custos.call import Call, Decision, RiskName, Taint
from custos.protocol.records import DecisionRecord
from ledger import queries
from ledger import store as records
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


def pages(name: str, seqs: Sequence[int]) -> Iterator[tuple[list[tuple[bytes, RecordedCall]], Lookup]]:
    """These records, as lines and read, a page at a time with the page's kept inputs."""
    rest = iter(seqs)
    while page := list(islice(rest, PAGE)):
        found = [(line, decided) for _, line in records.lines_at(page) if (decided := read(line))]
        yield found, Lookup(name, {decided.call_id for _, decided in found})
