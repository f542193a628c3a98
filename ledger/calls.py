"""Gathers each call's sealed records, and says who decided it and what came of it."""

from collections import defaultdict
from functools import cached_property

from custos.errors import NotFound
from custos.evidence.call_history import CallHistory, call_of
from custos.protocol.records import DecisionRecord, Overruled
from ledger import archives, entries, queries
from ledger.entries import Entry
from ledger.models import IndexRow

#: For each status of the agent API: what the gate did to the call, its words, and their tone.
_STATUSES = {
    "allowed": ("allowed", "Allowed, no outcome", "ok"),
    "claimed": ("allowed", "Released, no outcome", "ok"),
    "pending": ("held", "Waiting for review", "warn"),
    "approved": ("held", "Approved, not yet claimed", "warn"),
    "denied": ("blocked", "Denied", "danger"),
    "rejected": ("blocked", "Rejected", "danger"),
    "expired": ("blocked", "Expired", ""),
    "cancelled": ("blocked", "Cancelled", ""),
}
_DAMAGED = ("unknown", "Records damaged", "danger")


class SealedCall:
    """A call's records, its decision first."""

    def __init__(self, steps: list[Entry]) -> None:
        self.entries, self.first, self.seq = steps, steps[0], steps[0].seq
        self.decision = self.first.record if isinstance(self.first.record, DecisionRecord) else None
        self.history = CallHistory()
        call = call_of(self.decision)
        self.damaged = call is None
        for step in steps:
            if step.record and call_of(step.record) == call:
                self.history.add(step.record)
            else:
                self.damaged = True

    @property
    def status(self) -> str:
        return "unknown" if self.damaged else self.history.status

    @property
    def effect(self) -> str:
        """What the gate did to the call in the end: `allowed`, `held` or `blocked`."""
        return _STATUSES.get(self.status, _DAMAGED)[0]

    @cached_property
    def badge(self) -> tuple[str, str]:
        """What came of the call, and the tone of that."""
        if self.history.outcome and not self.damaged:
            return ("Ran", "ok") if self.history.outcome == "ok" else ("Ran and failed", "warn")
        return _STATUSES.get(self.status, _DAMAGED)[1:]

    @property
    def decided_by(self) -> str:
        """Says whose word settled the call, or has been given so far."""
        if self.decision is None:
            return ""
        if self.first.given_by:
            return f"a grant from {self.first.given_by}"
        if self.decision.overruled and self.decision.decision != "needs_approval":
            known = Overruled.named(self.decision.overruled)
            return f"the gate, as {known.words if known else self.decision.overruled}"
        if self.decision.advisory:
            return "shadow mode"
        if self.decision.decision != "needs_approval":
            restricted = self.decision.restrict and self.decision.restrict.decision == "deny"
            return "the caller's own rules" if restricted else "the policy"
        edits = [f"edited by {', '.join(dict.fromkeys(self.history.editors))}"] * bool(self.history.editors)
        return "; ".join(filter(None, [*edits, self.history.votes]))


def load(seqs: list[int], size: int) -> list[SealedCall]:
    """Returns the calls whose decisions have these numbers, as the first `size` records tell of them."""
    ids = IndexRow.objects.filter(seq__in=seqs).values("call_id")
    rows = IndexRow.objects.filter(call_id__in=ids).values_list("seq", "type", "agent", "call_id")
    steps: dict[int, list[int]] = {seq: [seq] for seq in seqs}
    latest: dict[tuple[str | None, str | None], list[int]] = defaultdict(list)
    for seq, kind, agent, call_id in sorted(rows):
        if kind == "decision":
            latest[agent, call_id] = steps.get(seq, [])
        elif seq < size and kind in ("approval", "outcome"):
            latest[agent, call_id].append(seq)
    found = {entry.seq: entry for entry in entries.load([seq for each in steps.values() for seq in each])}
    return [SealedCall([found[seq] for seq in each]) for each in steps.values()]


def named(agent: str, call_id: str, size: int) -> SealedCall:
    decisions = queries.records(size, type="decision", agent=agent, call_id=call_id)
    seqs = queries.first(decisions, 1, newest_first=True)
    if (seqs[0] if seqs else 0) < archives.size():
        raise maybe_archived()
    if not seqs:
        raise NotFound("The ledger has no such call. A new one appears within a second, once it is sealed.")
    return load(seqs, size)[0]


def maybe_archived() -> NotFound:
    """Return the refusal for a call that the database lacks, once a part of the ledger is archived."""
    return NotFound(
        f"The database has no such call. {archives.notice()} If it was decided among those, an admin or "
        "auditor can get its receipt with `custos receipt CALL_ID`, or by searching the ledger for its id."
    )
