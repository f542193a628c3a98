"""`AuditTrail`: a pipeline's view of the signed local ledger."""

import logging
import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from html import escape
from typing import Any

import msgspec

from custos.errors import InvalidInput
from custos.evidence.archives import without_missing_files
from custos.evidence.exports import open_export
from custos.evidence.lines import TornLine
from custos.evidence.local_ledger import FileLedger, ledger_path
from custos.evidence.verify import verify
from custos.evidence.write_ahead import crash_notes
from custos.forks import memory_lock
from custos.policy import Policy
from custos.text import visible

_COLUMNS = ("seq", "timestamp", "audit_id", "tool_name", "status", "reason")


class AuditTrail:
    """The ledger at `path`, by default the one in `CUSTOS_HOME`. Only recording creates it."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = ledger_path(path)
        self._ledger: FileLedger | None = None
        self._policies_kept: set[str] = set()

    def ledger(self, policy: Policy | None = None) -> FileLedger:
        """The open ledger, ready for decisions that name `policy`."""
        if (ledger := self._ledger) is None:
            opened = FileLedger(self.path)  # Outside the lock, for which a fork would wait.
            with memory_lock:
                ledger = self._ledger = self._ledger or opened
            if ledger is not opened:
                opened.close()
        if policy and policy.hash not in self._policies_kept:
            ledger.keep_policy(policy.snapshot())
            self._policies_kept.add(policy.hash)
        return ledger

    def close(self) -> None:
        with memory_lock:
            ledger, self._ledger = self._ledger, None
        if ledger:
            ledger.close()

    def verify(self) -> dict[str, Any]:
        """What `custos audit verify` finds. `entries` counts records; `first_broken` is a line number."""
        try:
            report = verify(open_export(self.path))
        except InvalidInput as error:
            return {"valid": False, "entries": 0, "first_broken": None, "errors": [str(error)], "notes": []}
        problem = report.problem
        return {
            "valid": report.ok,
            "entries": report.records,
            "first_broken": problem.seq + 1 if problem and problem.seq is not None else None,
            "errors": [problem.message] if problem else [],
            "notes": report.notes,
        }

    def recent(self, limit: int = 10) -> list[dict[str, Any]]:
        return self.query(limit=limit)

    def query(
        self,
        *,
        tool_name: str | None = None,
        status: str | None = None,
        audit_id: str | None = None,
        limit: int | None = 20,
    ) -> list[dict[str, Any]]:
        """The newest decisions that match, oldest first. They are read, not verified."""
        if status not in (None, "selected", "rejected"):
            raise InvalidInput("a status is `selected` or `rejected`")
        asked = {"tool_name": tool_name, "status": status, "audit_id": audit_id}
        wanted = {name: value for name, value in asked.items() if value is not None}.items()
        return list(deque((entry for entry in self._decisions() if wanted <= entry.items()), limit))

    def _decisions(self) -> Iterator[dict[str, Any]]:
        if not self.path.exists():
            return
        for note in crash_notes(self.path):
            logging.getLogger("custos").warning(note)
        # A torn last line is a write that is still under way.
        with suppress(TornLine):
            for batch in without_missing_files(open_export(self.path)).batches():
                try:
                    yield from [
                        _entry(record) for record in map(msgspec.json.decode, batch) if "type" not in record
                    ]
                except (ValueError, LookupError, TypeError):
                    raise InvalidInput(f"{self.path} is damaged; `custos audit verify` says where") from None

    def report(self, format: str = "json") -> Any:
        """Every decision, with the result of verifying: a dict for `json`, a page for `html`."""
        if format not in ("json", "html"):
            raise InvalidInput("a report's format is `json` or `html`")
        chain = self.verify()
        entries = self.query(limit=None)
        return {"chain": chain, "entries": entries} if format == "json" else _page(chain, entries)


def _entry(record: dict[str, Any]) -> dict[str, Any]:
    ran = record["decision"] == "allow" or record["enforcement"]["effect"] == "advisory"
    return {
        **record,
        "audit_id": record["trace_id"],
        "timestamp": record["ts"],
        "tool_name": record["tool"],
        "status": "selected" if ran else "rejected",
        "reason": record["policy"]["reason"],
    }


def _page(chain: dict[str, Any], entries: list[dict[str, Any]]) -> str:
    def row(tag: str, cells: Any) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(visible(cell))}</{tag}>" for cell in cells) + "</tr>\n"

    verdict = (
        f"{chain['entries']} records verified" if chain["valid"] else f"FAILED: {' '.join(chain['errors'])}"
    )
    paragraphs = "".join(f"<p>{escape(text)}</p>\n" for text in (verdict, *chain["notes"]))
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>Custos decisions</title>\n'
        "<style>body{font:14px system-ui;margin:2rem}th,td{padding:.3rem .8rem;text-align:left}</style>\n"
        f"<h1>Custos decisions</h1>\n{paragraphs}<table>\n{row('th', _COLUMNS)}"
        + "".join(row("td", (entry[column] for column in _COLUMNS)) for entry in entries)
        + "</table></html>\n"
    )
