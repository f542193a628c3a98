"""MCP tools' definitions. A server's first is trusted if it is clean; any other waits for an admin.

Each agent has its own row for a tool, since a server may offer different agents different things. What was
accepted for one agent of a server is accepted for all, and is what the others' definitions are compared with.
"""

import json
from typing import Any

from django.db import connection
from django.db.models import F, Max
from django.utils import timezone

from accounts.models import Agent
from accounts.permissions import Actor, change_event, require_role
from approvals.history import note_accepted_tool
from custos.call import Call
from custos.errors import Conflict, TooLarge
from custos.evidence.records import admin_event
from custos.mcp import tool_definitions
from custos.protocol.requests import Definitions
from custos.tools.screening import holds_injection
from custos_base.db import query, write
from decisions.batch_state import BatchState
from decisions.models import ToolDefinition
from ledger.recording import record
from policies import diffs

MAX_TOOLS_PER_AGENT = 10_000
MAX_DEFINITION_CHARACTERS = 256 * 1024
_PINNING_LOCK = 0x746F6F6C
SIGNS = {"same": " ", "removed": "-", "added": "+", "gap": "…"}
_HASHES = """SELECT id, accepted_hash, offered_hash FROM decisions_tooldefinition
    WHERE agent_id = %s AND server = %s AND name = %s"""


def describe(batch: BatchState, agent: Agent, body: Definitions) -> list[str]:
    """Take note of an agent's tools, and return the names of those whose change waits for an admin."""
    server = body.server or ""
    own = ToolDefinition.objects.filter(agent_id=agent.pk)
    known = {row.name: row for row in own.filter(server=server).defer("accepted", "offered")}
    offers = []
    for tool in body.tools:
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

    pinned = _pinned(agent.pk, server, [name for name, *_ in offers])
    for name, fingerprint, text in offers:
        row = known.get(name) or ToolDefinition(agent_id=agent.pk, server=server, name=name)
        others, known[name] = pinned.get(name, []), row
        if fingerprint == row.accepted_hash:
            # An agent that still uses a withdrawn definition names it in its calls, which stay held.
            action, row.offered, row.offered_hash = "tool.revert", "", ""
        elif any(_names(fingerprint, accepted) for _, accepted in others) or not (
            row.accepted_hash or others or holds_injection(json.loads(text))
        ):
            action = "tool.first_seen"
            row.accepted, row.accepted_hash, row.offered, row.offered_hash = text, fingerprint, "", ""
        else:
            action, row.offered, row.offered_hash = "tool.change", text, fingerprint
            if others and not row.accepted_hash:
                row.accepted_hash, row.accepted = others[0]
        row.save()
        by = f"(agent {agent.name})"
        batch.events.append(
            admin_event(action, by=by, subject=name, agent=agent.name, server=server, definition=fingerprint)
        )
    batch.definitions.clear()
    return sorted(name for name, row in known.items() if row.offered_hash)


def _pinned(agent_pk: int, server: str, names: list[str]) -> dict[str, list[tuple[str, str]]]:
    """Return, by tool, the hash and text of each definition that this server's other agents use."""
    if not server or not names:
        return {}
    if (
        connection.vendor == "postgresql"
    ):  # Of two agents that see a tool first, one must find the other's row.
        query("SELECT pg_advisory_xact_lock(%s)", [_PINNING_LOCK])
    others = ToolDefinition.objects.filter(server=server, name__in=names).exclude(agent_id=agent_pk)
    versions = others.exclude(accepted_hash="").values("name", "accepted_hash").annotate(last=Max("pk"))
    rows = ToolDefinition.objects.filter(pk__in=versions.values("last")).order_by("-changed_at")
    found: dict[str, list[tuple[str, str]]] = {}
    for name, fingerprint, text in rows.values_list("name", "accepted_hash", "accepted"):
        found.setdefault(name, []).append((fingerprint, text))
    return found


def _is_current(row: ToolDefinition, fingerprint: str) -> bool:
    if not row.offered_hash:
        return fingerprint == row.accepted_hash
    return fingerprint == row.offered_hash or _names(fingerprint, row.offered)


def _names(fingerprint: str, stored: str) -> bool:
    """Tell whether a fingerprint is that of a stored definition."""
    return bool(stored) and fingerprint in tool_definitions.fingerprints(json.loads(stored))


def _as_text(definition: dict[str, Any]) -> str:
    return json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False)


def difference(batch: BatchState, agent_pk: int, call: Call, final_tool: str) -> str:
    """Return how the definition that a call uses differs from the accepted one. Empty if it does not."""
    for name in {call.tool, final_tool}:
        key = (agent_pk, call.server or "", name)
        if key not in batch.definitions:
            batch.definitions[key] = query(_HASHES, key)
        if not batch.definitions[key]:
            continue
        [(pk, accepted, offered)] = batch.definitions[key]
        # A call that names no definition may be using the changed one.
        seen = (call.definition if name == call.tool else None) or offered or accepted
        if seen != accepted and not _names(seen, (row := ToolDefinition.objects.get(pk=pk)).accepted):
            changes = diff_as_text(row) if _names(seen, row.offered) else ""
            return changes or "The agent holds a definition that is not on offer."
    return ""


def offers(agent_pk: int, call: Call, final_tool: str) -> tuple[str, ...]:
    """Return the fingerprints of the changes to a call's tools that no admin has accepted."""
    rows = ToolDefinition.objects.filter(
        agent_id=agent_pk, server=call.server or "", name__in=(call.tool, final_tool)
    )
    return tuple(rows.exclude(offered_hash="").values_list("offered_hash", flat=True))


def waiting(**filters: Any) -> dict[int, list[str]]:
    """Return one row's key for each change that waits for an admin, with the agents that it is offered to."""
    rows = ToolDefinition.objects.filter(**filters).exclude(offered_hash="")
    rows = rows.order_by("server", "name", "agent__name")
    first: dict[tuple[str | int, ...], int] = {}
    agents: dict[int, list[str]] = {}
    for pk, agent, server, *change in rows.values_list(
        "pk", "agent__name", "server", "name", "accepted_hash", "offered_hash"
    ):
        agents.setdefault(first.setdefault((server or pk, *change), pk), []).append(agent)
    return agents


def diff(row: ToolDefinition) -> list[diffs.FileDiff]:
    old, new = (
        text and _as_text(tool_definitions.normalised(json.loads(text)))
        for text in (row.accepted, row.offered)
    )
    return diffs.between([("", old.encode())], [("", new.encode())])


def diff_as_text(row: ToolDefinition) -> str:
    return "\n".join(SIGNS[line.kind] + line.text for file in diff(row) for line in file.lines)


def accept(row: ToolDefinition, fingerprint: str, *, by: Actor) -> None:
    """Accept the changed definition that an admin was shown, for every agent that its server offers it to."""
    require_role(by, "admin")
    with write():
        # The server may offer yet another definition while the admin reads; only the one shown is accepted.
        offered = ToolDefinition.objects.filter(server=row.server, name=row.name, offered_hash=fingerprint)
        shown = list(offered.select_for_update() if row.server else offered.filter(pk=row.pk))
        if not fingerprint or row.pk not in [each.pk for each in shown]:
            raise Conflict("The definition has changed again, or is already accepted. Look at it once more.")
        ToolDefinition.objects.filter(pk__in=[each.pk for each in shown]).update(
            accepted=F("offered"),
            accepted_hash=fingerprint,
            offered="",
            offered_hash="",
            changed_at=timezone.now(),
        )
        for each in shown:
            note_accepted_tool(each.agent_id, row.server, row.name, diff=diff_as_text(each), by=str(by))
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
