"""A policy's sealed decisions, as previews and replays read them."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

import msgspec
from msgspec import Struct

from custos.call import Actor, Call, Decision, Restrict, RiskName, Taint
from custos.protocol.records import Enforcement, Named, Rewritten
from ledger import queries
from ledger import store as records
from policies.inputs import Lookup

PAGE = 500


class Cited(Struct, gc=False):
    hash: str
    rule: str


class Decided(Struct, gc=False):
    """A decision record. In shadow mode `decision` is the advice, and the call ran."""

    seq: int
    ts: datetime
    call_id: str
    actor: Actor
    tool: str
    args_hash: str
    decision: Decision
    policy: Cited
    server: Named
    enforcement: Enforcement
    risk: RiskName
    taint: Taint = "clean"
    session: str | None = None
    restrict: Restrict | None = None
    rewritten: Rewritten | None = None
    overruled: str | None = None

    @property
    def advisory(self) -> bool:
        return self.enforcement.effect == "advisory"

    @property
    def final_tool(self) -> str:
        return self.rewritten.tool if self.rewritten else self.tool

    def input(self, kept: Lookup) -> Call | None:
        return kept.get(self.actor.id, self.call_id, self.ts.timestamp())


_decode = msgspec.json.Decoder(Decided).decode


def read(line: bytes) -> Decided | None:
    """None for a record of another kind, or a damaged one: reporting damage is the verifier's job."""
    try:
        return _decode(line)
    except ValueError:
        return None


def newest(name: str, since: datetime) -> Iterator[int]:
    """The numbers of the policy's decisions, newest first."""
    return (seq for seq, _ in queries.scan(type="decision", policy=name, since=since))


def pages(name: str, seqs: Sequence[int]) -> Iterator[tuple[list[tuple[bytes, Decided]], Lookup]]:
    """These records, as lines and read, a page at a time with the page's kept inputs."""
    rest = iter(seqs)
    while page := list(islice(rest, PAGE)):
        found = [(line, decided) for _, line in records.lines_at(page) if (decided := read(line))]
        yield found, Lookup(name, {decided.call_id for _, decided in found})
