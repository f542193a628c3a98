"""A record as people read it. Records may be damaged, so nothing here trusts their shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from ledger import queries

_DECIDED = {"allow": "Allowed", "deny": "Denied", "needs_approval": "Held"}
_STEPS = {
    "edit": ("Edited", "info"),
    "escalate": ("Escalated", "warn"),
    "expire": ("Expired", ""),
    "cancel": ("Cancelled", ""),
    "claim": ("Released", "ok"),
}
_OVERRULED = {
    "paused": "the agent was paused",
    "flood": "too many calls were waiting",
    "refused_before": "a reviewer had denied the same call",
    "grant": "a reviewer's grant covered it",
    "definition": "the tool's definition had changed",
}
_ATTESTED = {"start": "A gate started", "heartbeat": "A gate was watching", "stop": "A gate stopped"}
_ALARMING = ("ledger.gap", "ledger.unreadable")


@dataclass(frozen=True)
class Entry:
    record: dict[str, Any]

    @classmethod
    def of(cls, stored: tuple[int, bytes]) -> "Entry":
        return cls(queries.parse(*stored))

    def at(self, *path: str) -> str:
        """A field as text: empty if it is absent."""
        value: Any = self.record
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return "" if value is None else str(value)

    @property
    def seq(self) -> int:
        return self.record["seq"]

    @property
    def type(self) -> str:
        return self.at("type") or "decision"

    @property
    def who(self) -> str:
        return self.at("actor", "id") or self.at("by")

    @property
    def subject(self) -> str:
        return self.at("action") if self.type == "admin" else self.at("tool")

    @property
    def call_query(self) -> str:
        agent, call = self.at("actor", "id"), self.at("call_id")
        return urlencode({"agent": agent, "call": call}) if agent and call else ""

    @property
    def badge(self) -> tuple[str, str]:
        """A word for what happened, and its tone."""
        match self.type, self.at("action"), self.at("status"):
            case "decision", _, _:
                decision = self.at("decision")
                if self.at("enforcement", "effect") == "advisory" and decision != "allow":
                    return f"Would be {_DECIDED.get(decision, decision).lower()}", ""
                return _DECIDED.get(decision, "Unreadable"), decision if decision in _DECIDED else "danger"
            case "approval", "vote", _:
                return ("Approved", "ok") if self.at("vote") == "approve" else ("Rejected", "danger")
            case "approval", "claim", status if status != "claimed":
                return "Not released", "danger"
            case "approval", action, _:
                return _STEPS.get(action, ("Review", ""))
            case "outcome", _, status:
                return ("Ran", "") if status == "ok" else ("Failed", "warn")
            case "taint", _, _:
                return "Tainted", "warn"
            case "admin", action, _:
                return ("Warning", "danger") if action in _ALARMING else ("Admin", "info")
            case "attestation", _, _:
                return self.at("attestation", "reason").capitalize(), ""
        return "Unreadable", "danger"

    @property
    def summary(self) -> str:
        match self.type:
            case "decision":
                return "; ".join(self._grounds())
            case "approval":
                return self._review()
            case "outcome":
                ending = "finished" if self.at("status") == "ok" else "raised an error"
                took = self.at("latency_ms")
                return f"The tool {ending}" + (f" after {took} ms" if took not in ("", "0") else "")
            case "taint":
                return f"Session {self.at('session')} is now {self.at('level')}"
            case "admin" if self.at("action") == "ledger.gap":
                had, has = self.at("detail", "lost_size"), self.at("detail", "restored_size")
                return f"A restore went back from {had} records to {has}"
            case "admin":
                return self.at("subject")
            case "attestation":
                return _ATTESTED.get(self.at("attestation", "reason"), "")
        return "This line is not a record"

    def _grounds(self) -> Iterator[str]:
        rule, reason = self.at("policy", "rule"), self.at("policy", "reason")
        if not rule or f"rule {rule}" in reason:
            yield reason[:1].upper() + reason[1:] or "No rule matched"
        else:
            yield f"Rule {rule}: {reason}" if reason else f"Rule {rule}"
        if overruled := self.at("overruled"):
            yield f"overruled, as {_OVERRULED.get(overruled, overruled)}"
        if tool := self.at("rewritten", "tool"):
            yield "arguments rewritten" if tool == self.at("tool") else f"redirected to {tool}"
        if self.at("enforcement", "effect") == "advisory":
            yield "shadow mode let it run"

    def _review(self) -> str:
        reviewer, status = self.at("reviewer"), self.at("status")
        match self.at("action"):
            case "vote":
                comment = ", with a comment" if self.at("comment_hash") else ""
                more = f"; it needs {self.at('quorum')} approvals" if status == "pending" else ""
                return f"By {reviewer}{comment}{more}"
            case "edit":
                return f"{reviewer} changed the arguments"
            case "escalate":
                return f"Passed to {self.at('group') or 'more reviewers'}"
            case "expire":
                return "Its time ran out"
            case "cancel":
                return "The call was withdrawn"
            case "claim" if status == "claimed":
                return "The agent claimed its one run"
        return f"The call is now {status}"

    def fields(self) -> list[tuple[str, str]]:
        """Every field that has a value, by its dotted name."""
        return list(_flattened(self.record, ""))


def _flattened(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        yield name, ", ".join(map(str, value)) or "none"
    elif value not in (None, ""):
        yield name, str(value).lower() if isinstance(value, bool) else str(value)
