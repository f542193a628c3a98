"""Finds the text of the policy that made a decision."""

import re
from typing import NamedTuple

from custos.evidence.snapshots import files_of
from custos.protocol.canonical import sha256
from custos.protocol.records import DecisionRecord
from ledger.snapshot import StoredPolicies


class Source(NamedTuple):
    """A policy file's text, split round the line that names the deciding rule."""

    name: str
    intact: bool
    before: str
    rule: str
    after: str


def files(decision: DecisionRecord) -> dict[str, bytes]:
    return files_of(decision.policy.hash, StoredPolicies.all())


def sources(decision: DecisionRecord) -> list[Source]:
    rule = re.escape(decision.policy.rule)
    naming = re.compile(rf"""^[ \t]*-[ \t{{]*id:[ \t]*["']?{rule}["']?[ \t]*(?:[,}}#].*)?$""", re.MULTILINE)
    stored, texts = list(files(decision).items()), []
    for name, data in stored[:-1] or stored:  # With imports, the last file only lists the others.
        text = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        start, end = found.span() if rule and (found := naming.search(text)) else (0, 0)
        intact = sha256(data) == "sha256:" + name.partition(".")[0]
        texts.append(Source(name, intact, text[:start], text[start:end], text[end:]))
    return texts
