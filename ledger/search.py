"""A search of the ledger. Its list, its count and its downloads all come from here, so they agree."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from custos.errors import InvalidInput
from ledger import archives, calls, entries, filters, queries, store
from ledger.calls import SealedCall
from ledger.entries import Entry

VIEWS = ("calls", "records")

Item = SealedCall | Entry


@dataclass(frozen=True)
class Search:
    """`view` says whether a row is a call or a record. Only the first `size` records are looked at."""

    view: str
    wanted: dict[str, Any]
    size: int
    heartbeats: bool = True
    #: The first record that is not archived.
    start: int = 0

    @classmethod
    def parse(cls, given: Mapping[str, Any], *, view: str = "calls", heartbeats: bool = True) -> "Search":
        """Reads an address's or a command's options. The keywords are the defaults."""
        wanted, size = filters.parse(given), filters.number(given, "size")
        view = given.get("view") or ("records" if "type" in wanted or given.get("heartbeats") else view)
        if view not in VIEWS or (view == "calls" and "type" in wanted):
            raise InvalidInput("The view must be `calls` or `records`, and only records have a type.")
        heartbeats = {"0": False, "1": True}.get(given.get("heartbeats", ""), heartbeats or "type" in wanted)
        size = store.size() if size is None else min(size, store.size())
        return cls(view, wanted, size, heartbeats, archives.size())

    @property
    def noun(self) -> str:
        return self.view.removesuffix("s")

    def rows(self) -> queries.Rows:
        if self.view == "calls":
            rows = queries.calls(self.size, **self.wanted)
        else:
            rows = queries.records(self.size, heartbeats=self.heartbeats, **self.wanted)
        return rows.filter(seq__gte=self.start) if self.start else rows

    def load(self, seqs: list[int]) -> Sequence[Item]:
        return calls.load(seqs, self.size) if self.view == "calls" else entries.load(seqs)

    def batches(self) -> Iterator[Sequence[Item]]:
        """Yields every match, oldest first."""
        return map(self.load, queries.pages(self.rows()))
