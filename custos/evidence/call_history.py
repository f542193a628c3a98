"""Reads one call's records in order: what was released, on whose word, and what breaks the rules."""

from collections.abc import Iterator

from custos.evidence.exports import Export
from custos.evidence.lines import BadRecord, TornLine, following_the_format
from custos.evidence.report import Problem
from custos.protocol.records import (
    ApprovalRecord,
    CallRecord,
    DecisionRecord,
    OutcomeRecord,
    Record,
    read_record,
)

#: Stands for a user whose answer a client reported without a name.
UNNAMED_USER = "(the user)"


def read_records(export: Export, size: int | None = None) -> Iterator[tuple[list[bytes], list[Record]]]:
    """Yields the first `size` records of a ledger that has been verified, in batches, with their lines."""
    read = 0
    try:
        for lines in export.batches():
            lines = lines if size is None else lines[: size - read]
            try:
                records = list(map(read_record, lines))
            except ValueError:
                records = [record_at(line, seq) for seq, line in enumerate(lines, read)]
            yield lines, records
            if (read := read + len(lines)) == size:
                return
    except TornLine:
        return


def record_at(line: bytes, seq: int) -> Record:
    with following_the_format(seq):
        return read_record(line)


def call_of(record: Record | None) -> tuple[str, str] | None:
    """Returns the agent and the call's id, if the record is a step of a call."""
    return (record.actor.id, record.call_id) if isinstance(record, CallRecord) and record.call_id else None


class CallHistory:
    """`status` is the agent API's, or `undecided`. `tool` and `args_hash` are those that ran or would run."""

    def __init__(self) -> None:
        self.status, self.tool, self.args_hash = "undecided", "", ""
        self.released = False
        self.quorum = 1
        self.approvers: list[str] = []
        self.editors: list[str] = []
        self.rejected_by: str | None = None
        #: `client` if the gate has only the client's word for the user's answer.
        self.reported_by: str | None = None
        self.outcome: str | None = None
        self.problems: list[Problem] = []
        self._asks_user = False
        self._legs: set[int] = set()

    def add(self, record: Record) -> None:
        if isinstance(record, DecisionRecord):
            self._decide(record)
        elif isinstance(record, ApprovalRecord):
            self._review(record)
        elif isinstance(record, OutcomeRecord):
            self._finish(record)

    @property
    def votes(self) -> str:
        """Says who decided the call. Approvals that did not carry it are not called its approval."""
        approvers = ", ".join(self.approvers)
        carried = self.status in ("approved", "claimed")
        parts = [
            self.rejected_by and f"rejected by {self.rejected_by}",
            approvers and (f"approved by {approvers}" if carried else f"votes in favour: {approvers}"),
        ]
        return "; ".join(filter(None, parts)) + (", as the client reported" if self.reported_by else "")

    def _decide(self, record: DecisionRecord) -> None:
        if self.status != "undecided":
            self._fault(record, "decided_twice", "was decided a second time")
            return
        self.tool, self.args_hash, self.released = record.final_tool, record.final_args_hash, record.releases
        held = record.decision == "needs_approval"
        self.status = "allowed" if self.released else "pending" if held else "denied"
        if record.approval:
            self.quorum, self._asks_user = record.approval.quorum, record.approval.by == "user"

    def _review(self, record: ApprovalRecord) -> None:
        reported = record.action == "vote" and bool(record.reported_by)
        if reported and not self._asks_user:
            self._fault(
                record, "not_approved", "was answered by its client, but was not its user's to decide"
            )
            return
        # A host's prompt outlives the hold, so a client may report its user's answer after the expiry.
        if self.status not in ("pending", "approved") and not (reported and self.status == "expired"):
            if record.releases and self.released:
                self._fault(record, "ran_twice", "was released a second time")
            elif record.releases:
                self._fault(record, "not_approved", f"was released although it was {self.status}")
            return
        self.quorum = max(self.quorum, record.quorum or 1)
        who = record.reviewer or (UNNAMED_USER if reported else "")
        self.reported_by = record.reported_by or self.reported_by
        if record.action == "edit":
            self.args_hash, self.approvers = record.args_hash, []
            self.editors.append(who)
        elif record.action == "vote" and record.vote == "approve" and record.args_hash == self.args_hash:
            if who and who not in self.approvers:
                self.approvers.append(who)
        elif record.releases:
            self._claim(record)
        if record.vote == "deny":
            self.status, self.rejected_by = "rejected", who
        else:
            self.status = record.status

    def _claim(self, record: ApprovalRecord) -> None:
        if (record.tool, record.args_hash) != (self.tool, self.args_hash):
            self._fault(record, "not_approved", "was released with a tool or arguments that no reviewer saw")
        elif len(self.approvers) < self.quorum:
            fault = f"was released with {len(self.approvers)} of {self.quorum} approvals"
            self._fault(record, "no_quorum", fault)
        self.tool, self.args_hash, self.released = record.tool, record.args_hash, True

    def _finish(self, record: OutcomeRecord) -> None:
        if not self.released:
            self._fault(record, "not_released", f"ran although it was {self.status}")
        elif record.leg in self._legs:
            self._fault(record, "ran_twice", "has a second outcome, so it ran twice")
        self._legs.add(record.leg)
        self.outcome = record.status

    def _fault(self, record: CallRecord, code: str, fault: str) -> None:
        self.problems.append(BadRecord(code, f"call {record.call_id} {fault}", record.seq).problem)
