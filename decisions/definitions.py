"""MCP tools' definitions. The first is trusted; a change holds calls until an admin accepts it."""

import json
from typing import Any

from approvals.history import note_accepted_tool
from msgspec.structs import replace

from accounts.permissions import Actor, change_event, require_role
from custos.call import Call
from custos.errors import Conflict, TooLarge
from custos.evidence.records import admin_event
from custos.mcp import tool_definitions
from custos.policy import Policy, Verdict
from custos.reporting import Answer
from custos_base.db import query, write
from decisions.batch_state import Books
from decisions.callers import Caller
from decisions.models import ToolDefinition
from decisions.operations import Operation
from ledger.recording import record
from policies import diffs

MAX_TOOLS_PER_AGENT = 10_000
MAX_DEFINITION_CHARACTERS = 256 * 1024
SIGNS = {"same": " ", "removed": "-", "added": "+", "gap": "…"}
_HASHES = """SELECT id, accepted_hash, offered_hash FROM decisions_tooldefinition
    WHERE agent_id = %s AND server = %s AND name = %s"""
CHANGED = "the tool's definition has changed, and no admin has accepted the change"


def describe(books: Books, caller: Caller, operation: Operation) -> Answer:
    server = operation.body.server or ""
    own = ToolDefinition.objects.filter(agent_id=caller.pk)
    known = {row.name: row for row in own.filter(server=server).defer("accepted", "offered")}
    offers = []
    for tool in operation.body.tools:
        row, fingerprint = known.get(tool["name"]), tool_definitions.fingerprint(tool)
        if row and fingerprint != row.accepted_hash and _names(fingerprint, row.accepted):
            # It was accepted under the hash of its text as written. Its calls now name the fingerprint.
            row.accepted_hash = fingerprint
            own.filter(pk=row.pk, accepted=row.accepted).update(accepted_hash=fingerprint)
        if row is None or not _is_current(row, fingerprint):
            offers.append((tool["name"], fingerprint, _as_text(tool_definitions.defining_part(tool))))
    if any(len(text) > MAX_DEFINITION_CHARACTERS for *_, text in offers):
        raise TooLarge(f"a tool's definition may take {MAX_DEFINITION_CHARACTERS:,} characters")
    if (new := sum(name not in known for name, *_ in offers)) and own.count() + new > MAX_TOOLS_PER_AGENT:
        raise TooLarge(f"an agent may have {MAX_TOOLS_PER_AGENT:,} tool definitions")

    for name, fingerprint, text in offers:
        if row := known.get(name):
            # An agent that still uses a withdrawn definition names it in its calls, which stay held.
            action = "tool.revert" if fingerprint == row.accepted_hash else "tool.change"
            row.offered, row.offered_hash = ("", "") if action == "tool.revert" else (text, fingerprint)
            row.save(update_fields=["offered", "offered_hash", "changed_at"])
            caller.has_changed_tools = True
        else:
            action = "tool.first_seen"
            known[name] = own.create(
                agent_id=caller.pk, server=server, name=name, accepted=text, accepted_hash=fingerprint
            )
        by = f"(agent {caller.name})"
        books.events.append(
            admin_event(action, by=by, subject=name, agent=caller.name, server=server, definition=fingerprint)
        )
    books.definitions.clear()
    return {"changed": sorted(name for name, row in known.items() if row.offered_hash)}


def _is_current(row: ToolDefinition, fingerprint: str) -> bool:
    if not row.offered_hash:
        return fingerprint == row.accepted_hash
    return fingerprint == row.offered_hash or _names(fingerprint, row.offered)


def _names(fingerprint: str, stored: str) -> bool:
    """Tell whether a fingerprint is that of a stored definition."""
    return bool(stored) and fingerprint in tool_definitions.fingerprints(json.loads(stored))


def _as_text(definition: dict[str, Any]) -> str:
    return json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False)


def hold_if_changed(
    books: Books, caller: Caller, policy: Policy, call: Call, verdict: Verdict
) -> tuple[Verdict, str, str]:
    """The verdict, "definition" if that tightened it, and the diff for the card."""
    for name in {call.tool, verdict.tool}:
        key = (caller.pk, call.server or "", name)
        if key not in books.definitions:
            books.definitions[key] = query(_HASHES, key)
        if not books.definitions[key]:
            continue
        [(pk, accepted, offered)] = books.definitions[key]
        # A call that names no definition may be using the changed one.
        seen = (call.definition if name == call.tool else None) or offered or accepted
        if seen != accepted and not _names(seen, (row := ToolDefinition.objects.get(pk=pk)).accepted):
            terms = replace(verdict.approval or policy.approval, remember=None)
            reason = f"{verdict.reason}; {CHANGED}" if verdict.approval and verdict.reason else CHANGED
            changes = (
                _diff_as_text(row)
                if _names(seen, row.offered)
                else "The agent holds a definition that is not on offer."
            )
            return (
                replace(verdict, decision="needs_approval", reason=reason, approval=terms),
                "definition",
                changes,
            )
    return verdict, "", ""


def offers(caller: Caller, call: Call, final_tool: str) -> tuple[str, ...]:
    """The fingerprints of the changes to a call's tools that no admin has accepted."""
    if not caller.has_changed_tools:
        return ()
    rows = ToolDefinition.objects.filter(
        agent_id=caller.pk, server=call.server or "", name__in=(call.tool, final_tool)
    )
    return tuple(rows.exclude(offered_hash="").values_list("offered_hash", flat=True))


def changed_since(caller: Caller, earlier: tuple[str, ...], call: Call, final_tool: str) -> bool:
    """`earlier` are the call's `offers` as it was held. Its card can't have shown a later one."""
    return not set(offers(caller, call, final_tool)).issubset(earlier)


def diff(row: ToolDefinition) -> list[diffs.FileDiff]:
    old, new = (
        _as_text(tool_definitions.normalised(json.loads(text or "{}")))
        for text in (row.accepted, row.offered)
    )
    return diffs.between([("", old.encode())], [("", new.encode())])


def _diff_as_text(row: ToolDefinition) -> str:
    return "\n".join(SIGNS[line.kind] + line.text for file in diff(row) for line in file.lines)


def accept(row: ToolDefinition, fingerprint: str, *, by: Actor) -> None:
    """Accept the changed definition that an admin was shown."""
    require_role(by, "admin")
    with write():
        # The server may offer yet another definition while the admin reads; only the one shown is accepted.
        shown = ToolDefinition.objects.filter(pk=row.pk, offered_hash=fingerprint)
        if (
            not fingerprint
            or fingerprint != row.offered_hash
            or not shown.update(accepted=row.offered, accepted_hash=fingerprint, offered="", offered_hash="")
        ):
            raise Conflict("The definition has changed again, or is already accepted. Look at it once more.")
        note_accepted_tool(row.agent_id, row.server, row.name, diff=_diff_as_text(row), by=str(by))
        record(
            change_event(
                "tool.accept",
                by=by,
                subject=row.name,
                agent=row.agent.name,
                server=row.server,
                definition=fingerprint,
            )
        )
