"""One call's records, and the policy that decided it."""

import re
from typing import NamedTuple

from custos.evidence.snapshots import files_of
from custos.protocol.canonical import sha256
from ledger import index, queries
from ledger.entries import Entry
from ledger.snapshot import StoredPolicies
from ledger.store import Stored

_ENDINGS = {
    "allow": ("Allowed, no outcome reported", "ok"),
    "claimed": ("Released, no outcome reported", "ok"),
    "approved": ("Approved, not yet claimed", "warn"),
    "needs_approval": ("Waiting for review", "warn"),
    "pending": ("Waiting for review", "warn"),
}


def records_of(agent: str, call_id: str, *, before: int | None = None) -> list[Stored]:
    """The sealed records of a call, oldest first."""
    found = []
    for seq, line in queries.scan(agent=agent, call_id=call_id, before=before):
        found.append((seq, line))
        if index.facts(line).type == "decision":  # A call begins with its one decision.
            break
    return found[::-1]


def ending(last: Entry) -> tuple[str, str]:
    """How a call stands after its last record, and the tone of that."""
    if last.type == "outcome":
        return ("Ran", "ok") if last.at("status") == "ok" else ("Ran and failed", "warn")
    if last.at("enforcement", "effect") == "advisory":
        return _ENDINGS["allow"]
    return _ENDINGS.get(last.at("decision") or last.at("status"), ("Did not run", "danger"))


def policy_files(decision: Entry) -> dict[str, bytes]:
    return files_of(decision.at("policy", "hash"), StoredPolicies.all())


class Source(NamedTuple):
    """A policy file's text, split round the line that names the deciding rule."""

    name: str
    intact: bool
    before: str
    rule: str
    after: str


def policy_sources(decision: Entry) -> list[Source]:
    rule = re.escape(decision.at("policy", "rule"))
    naming = re.compile(rf"""^[ \t]*-[ \t{{]*id:[ \t]*["']?{rule}["']?[ \t]*(?:[,}}#].*)?$""", re.MULTILINE)
    files, sources = list(policy_files(decision).items()), []
    for name, data in files[:-1] or files:  # With imports, the last file only lists the others.
        text = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        start, end = found.span() if rule and (found := naming.search(text)) else (0, 0)
        intact = sha256(data) == "sha256:" + name.partition(".")[0]
        sources.append(Source(name, intact, text[:start], text[start:end], text[end:]))
    return sources
