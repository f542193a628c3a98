"""Searches the sealed records, and the calls that they make up, through the index."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery

from ledger import index, store
from ledger.models import IndexRow

Moment = datetime | str
Rows = QuerySet[IndexRow]

#: Each filter that compares a whole value, and its column.
FIELDS = {
    **{name: name for name in ("agent", "call_id", "trace_id", "session", "tool", "type", "reviewer")},
    **{name: name for name in ("policy", "rule", "decision")},
    "user": "user_id",
}
#: The filters for what only a call's decision records.
_OF_THE_DECISION = ("policy", "rule", "decision", "session", "user")
_FIRST_READ = 64
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def find(*, limit: int = 50, **filters: Any) -> list[dict[str, Any]]:
    """Returns the records that match every filter, newest first. The filters are those of `scan`."""
    return [parse(seq, line) for seq, line in islice(scan(**filters), limit)]


def parse(seq: int, line: bytes) -> dict[str, Any]:
    """Returns a stored line as a record. A damaged one must not take down the pages that report it."""
    try:
        record = _decode(line)
    except (ValueError, RecursionError):
        record = {"type": "unreadable" if line else "missing"}
    record["seq"] = seq
    return record


def scan(
    *, before: int | None = None, after: int | None = None, newest_first: bool = True, **filters: Any
) -> Iterator[store.Stored]:
    """Yields the `seq` and line of each match of `records`, between the record numbers given."""
    size = store.size() if before is None else min(before, store.size())
    for seqs in pages(records(size, **filters), after=after, newest_first=newest_first):
        yield from store.lines_at(seqs)


def pages(rows: Rows, *, after: int | None = None, newest_first: bool = False) -> Iterator[list[int]]:
    """Yields the rows' record numbers a page at a time, so that no read stays open."""
    rows = rows if after is None else above(after, rows)
    rest, length = rows, _FIRST_READ
    while seqs := first(rest, length, newest_first=newest_first):
        yield seqs
        if len(seqs) < length:
            return
        rest, length = below(seqs[-1], rows) if newest_first else above(seqs[-1], rows), store.PAGE


def below(seq: int, rows: Rows) -> Rows:
    """Narrows the rows. The new bound comes first, as SQLite seeks by only the first on each side."""
    return IndexRow.objects.filter(seq__lt=seq) & rows


def above(seq: int, rows: Rows) -> Rows:
    return IndexRow.objects.filter(seq__gt=seq) & rows


def first(rows: Rows, limit: int, *, newest_first: bool) -> list[int]:
    return list(rows.order_by("-seq" if newest_first else "seq").values_list("seq", flat=True)[:limit])


def records(
    size: int,
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    heartbeats: bool = True,
    **fields: str | None,
) -> Rows:
    """Returns the matches among the first `size` records.

    `fields` are those of `FIELDS`, and None is no filter. `since` is inclusive, and `until` exclusive.
    """
    if unknown := fields.keys() - FIELDS.keys():
        raise TypeError(f"unknown filter: {', '.join(sorted(unknown))}")
    rows = IndexRow.objects.all()
    later_steps = fields.get("reviewer") or fields.get("type") in ("approval", "outcome")
    # A vote names no policy, so such filters are put to its call's decision.
    if later_steps and (decided := _equal({name: fields.pop(name, None) for name in _OF_THE_DECISION})):
        rows = rows.filter(Exists(_decision_of_outer_row().filter(decided)))
    if since:
        rows = rows.filter(ts__gte=stamp(since))
    if until:
        rows = rows.filter(ts__lt=stamp(until))
    if not heartbeats:
        rows = rows.exclude(detail=index.HEARTBEAT)
    return rows.filter(_equal(fields), seq__lt=size)


def calls(size: int, *, decision: str | None = None, reviewer: str | None = None, **filters: Any) -> Rows:
    """Returns the decision of each call that matches, as the first `size` records tell of it.

    `decision` also counts what reviewers decided, and `reviewer` also finds the uses of their grants.
    """
    rows, sealed = records(size, type="decision", **filters), IndexRow.objects.filter(seq__lt=size)
    refused = _calls_of(sealed.filter(review_status__in=("rejected", "denied")))
    if decision == "allow":
        approved = _calls_of(sealed.filter(review_status__in=("approved", "claimed")))
        rows = rows.filter(Q(decision="allow") | Q(detail=index.SHADOW) | (approved & ~refused))
    elif decision == "deny":
        rows = rows.filter(Q(decision="deny") | refused)
    elif decision:
        rows = rows.filter(decision=decision)
    if reviewer is not None:
        name = index.key(reviewer)
        granted = Q(seq__in=with_grants().filter(given_by=name).values("seq"))
        rows = rows.filter(_calls_of(sealed.filter(reviewer=name)) | granted)
    return rows


def with_grants() -> QuerySet[Any]:
    """Returns the decisions that used a grant, with the `given_at` and `given_by` of its `grant.create`."""
    given = IndexRow.objects.filter(grant_id=OuterRef("grant_id"), type="admin", seq__lt=OuterRef("seq"))
    latest = given.order_by("-seq")[:1]
    return IndexRow.objects.filter(grant_id__gt="", type="decision").annotate(
        given_at=Subquery(latest.values("seq")), given_by=Subquery(latest.values("reviewer"))
    )


def _calls_of(steps: Rows) -> Q:
    """Selects the decisions of these steps' calls. It starts from the steps, which are few."""
    decided = Subquery(_decision_of_outer_row().order_by("-seq").values("seq")[:1])
    return Q(seq__in=steps.annotate(decided=decided).filter(decided__isnull=False).values("decided"))


def _decision_of_outer_row() -> Rows:
    same_call = {"call_id": OuterRef("call_id"), "agent": OuterRef("agent")}
    return IndexRow.objects.filter(**same_call, type="decision", seq__lte=OuterRef("seq"))


def _equal(fields: dict[str, str | None]) -> Q:
    return Q(**{FIELDS[name]: index.key(value) for name, value in fields.items() if value is not None})


def stamp(moment: Moment) -> str:
    """Spells a time as records do, which sorts as text."""
    if isinstance(moment, str):
        return moment
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
