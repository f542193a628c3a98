"""Puts one record into words. It may be damaged or deleted, and the pages that say so must still open."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from custos.evidence.call_history import UNNAMED_USER, call_of
from custos.evidence.sealing import GAP
from custos.protocol.records import (
    AdminRecord,
    ApprovalRecord,
    AttestationRecord,
    DecisionRecord,
    OutcomeRecord,
    Overruled,
    Record,
    TaintRecord,
    read_record,
)
from ledger import queries, store
from ledger.waiting import UNREADABLE

_DECIDED = {"allow": "Allowed", "deny": "Denied", "needs_approval": "Held"}
_EFFECTS = {"allow": "allowed", "deny": "blocked", "needs_approval": "held"}
_STEPS = {
    "edit": ("Edited", "info"),
    "escalate": ("Escalated", "warn"),
    "expire": ("Expired", ""),
    "cancel": ("Cancelled", ""),
    "claim": ("Released", "ok"),
}
_ATTESTED = {"start": "A gate started", "heartbeat": "A gate was watching", "stop": "A gate stopped"}


class Entry:
    """A stored line. `record` is None if it can't be read. `given_by` gave the grant that it used."""

    def __init__(self, seq: int, line: bytes) -> None:
        self.seq, self.line, self.given_by = seq, line, ""
        try:
            self.record: Record | None = read_record(line)
        except (ValueError, RecursionError):
            self.record = None

    @cached_property
    def raw(self) -> dict[str, Any]:
        """All that the line still holds, with fields that this version does not know."""
        return queries.parse(self.seq, self.line)

    @property
    def ts(self) -> str:
        return self.record.ts if self.record else ""

    @property
    def who(self) -> str:
        """The person who acted, or else the agent."""
        match self.record:
            case ApprovalRecord() as step if step.reviewer or step.reported_by:
                return step.reviewer or UNNAMED_USER
            case DecisionRecord(actor=actor) | ApprovalRecord(actor=actor):
                return actor.id
            case OutcomeRecord(actor=actor) | TaintRecord(actor=actor):
                return actor.id
            case AdminRecord(by=by):
                return by
        return ""

    @property
    def subject(self) -> str:
        if isinstance(self.record, DecisionRecord | ApprovalRecord):
            return self.record.tool
        return self.record.action if isinstance(self.record, AdminRecord) else ""

    @property
    def call_query(self) -> str:
        call = call_of(self.record)
        return urlencode({"agent": call[0], "call": call[1]}) if call else ""

    @property
    def effect(self) -> str:
        """What a decision did to its call. The record's own `effect` only says if the gate was enforcing."""
        if not isinstance(self.record, DecisionRecord):
            return ""
        return "advisory" if self.record.advisory else _EFFECTS.get(self.record.decision, "")

    @property
    def badge(self) -> tuple[str, str]:
        """A word for what happened, and its tone."""
        match self.record:
            case DecisionRecord(decision=decision) as decided if decision in _DECIDED:
                if decided.advisory and decision != "allow":
                    return f"Would be {_DECIDED[decision].lower()}", ""
                return _DECIDED[decision], decision
            case ApprovalRecord(action="vote", vote="approve", status="pending"):
                return "In favour", "info"
            case ApprovalRecord(action="vote", vote=vote):
                return ("Approved", "ok") if vote == "approve" else ("Rejected", "danger")
            case ApprovalRecord(action="claim", releases=False):
                return "Denied", "danger"
            case ApprovalRecord(action=action):
                return _STEPS.get(action, ("Review", ""))
            case OutcomeRecord(status=status):
                return ("Ran", "") if status == "ok" else ("Failed", "warn")
            case TaintRecord():
                return "Tainted", "warn"
            case AdminRecord(action=action):
                return ("Warning", "danger") if action in (GAP, UNREADABLE) else ("Admin", "info")
            case AttestationRecord(attestation=said):
                return said.reason.capitalize(), ""
        return "Unreadable" if self.line else "Missing", "danger"

    @property
    def summary(self) -> str:
        match self.record:
            case DecisionRecord() as decided:
                return "; ".join(self._grounds(decided))
            case ApprovalRecord() as step:
                return _review(step)
            case OutcomeRecord(status=status, latency_ms=took):
                ending = "finished" if status == "ok" else "raised an error"
                return f"The tool {ending}" + (f" after {took} ms" if took else "")
            case TaintRecord(session=session, level=level):
                return f"Session {session} is now {level}"
            case AdminRecord(action=action, detail=detail) if action == GAP:
                had, has = detail.get("lost_size"), detail.get("restored_size")
                return f"A restore went back from {had} records to {has}"
            case AdminRecord(subject=subject):
                return subject
            case AttestationRecord(attestation=said):
                return _ATTESTED.get(said.reason, "")
        return "This line is not a record" if self.line else "This record was deleted from the database"

    def _grounds(self, decided: DecisionRecord) -> Iterator[str]:
        rule, reason = decided.policy.rule, decided.policy.reason
        if not rule or f"rule {rule}" in reason:
            yield reason[:1].upper() + reason[1:] or "No rule matched"
        else:
            yield f"Rule {rule}: {reason}" if reason else f"Rule {rule}"
        if self.given_by:
            yield f"allowed under a grant from {self.given_by}"
        elif decided.overruled:
            known = Overruled.named(decided.overruled)
            yield f"overruled, as {known.words}" if known else f"overruled ({decided.overruled})"
        if decided.rewritten:
            same = decided.final_tool == decided.tool
            yield "arguments rewritten" if same else f"redirected to {decided.final_tool}"
        if decided.advisory:
            yield "shadow mode let it run"

    def fields(self) -> list[tuple[str, str]]:
        """Returns every field that has a value, by its dotted name."""
        return list(_flattened(self.raw, ""))


def load(seqs: list[int]) -> list[Entry]:
    """Returns the records with these numbers, each use of a grant with its giver."""
    entries = [Entry(*stored) for stored in store.lines_at(seqs)]
    uses = {
        each.seq: each for each in entries if isinstance(each.record, DecisionRecord) and each.record.grant
    }
    if uses:
        for seq, giver in queries.with_grants().filter(seq__in=uses).values_list("seq", "given_by"):
            uses[seq].given_by = giver or ""
    return entries


def _review(step: ApprovalRecord) -> str:
    match step.action:
        case "vote":
            comment = ", with a comment" if step.comment_hash else ""
            reported = f", as the {step.reported_by} reported" if step.reported_by else ""
            more = f"; it needs {step.quorum} approvals" if step.status == "pending" else ""
            return f"By {step.reviewer or 'the user'}{reported}{comment}{more}"
        case "edit":
            return f"{step.reviewer} changed the arguments"
        case "escalate":
            return f"Passed to {step.group or 'more reviewers'}"
        case "expire":
            return "Its time ran out"
        case "cancel":
            return "The call was withdrawn"
    return "The agent claimed its one run" if step.releases else f"The call is now {step.status}"


def _flattened(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        yield name, ", ".join(map(str, value)) or "none"
    elif value not in (None, ""):
        yield name, str(value).lower() if isinstance(value, bool) else str(value)
