"""The admin API for MCP tools: what the Tools page shows, and accepting a changed definition."""

import json
from typing import Annotated, Any

from msgspec import Meta, Struct

from accounts.api import Body, endpoint
from accounts.permissions import Actor, require_role
from custos.errors import NotFound
from decisions import definitions, known_tools
from decisions.models import ToolDefinition

TOOLS_PER_PAGE = 100
CHANGES_PER_PAGE = 20


class ToolArgument(Struct):
    name: str
    type: str
    required: bool


class Ruling(Struct):
    decision: str
    rule: str


class PolicyRulings(Struct):
    policy: str
    #: Every decision that a call could get.
    rulings: list[Ruling]
    #: Why they can't be listed, as for a policy that is not published.
    note: str | None


class ToolInfo(Struct):
    #: Empty if the agent named no server.
    server: str
    name: str
    fingerprint: str
    definition: dict[str, Any]
    arguments: list[ToolArgument]
    agents: list[str]
    #: How often those agents called a tool of this name, among the ledger's newest records.
    calls: int
    policies: list[PolicyRulings]


class ToolList(Struct):
    items: list[ToolInfo]
    #: The `offset` of the next page.
    next: int | None


class ToolChange(Struct):
    number: int
    server: str
    name: str
    #: Of the definition on offer.
    fingerprint: str
    offered: dict[str, Any]
    #: Null if a tool's first definition is held, because the scanner found something in it.
    accepted: dict[str, Any] | None
    diff: str
    #: The agents that it is offered to.
    agents: list[str]


class ToolChangeList(Struct):
    items: list[ToolChange]
    next: int | None


class ToolPage(Body):
    server: str | None = None
    offset: Annotated[int, Meta(ge=0, le=2**31)] = 0


class Acceptance(Body):
    #: Of the definition that was read. If the server has offered another since, nothing is accepted.
    fingerprint: str


class AcceptedTool(Struct):
    server: str
    name: str
    fingerprint: str


@endpoint("GET", "tools/accepted")
def list_tools(user: Actor, query: ToolPage) -> ToolList:
    """List the accepted definitions of MCP tools, with their use and what the policies do with them."""
    require_role(user, "admin")
    end = query.offset + TOOLS_PER_PAGE
    rows = list(known_tools.accepted(**_filters(query))[query.offset : end + 1])
    page = known_tools.listed(rows[:TOOLS_PER_PAGE])
    return ToolList(list(map(_tool, page)), end if len(rows) > len(page) else None)


@endpoint("GET", "tools/changes")
def list_tool_changes(user: Actor, query: ToolPage) -> ToolChangeList:
    """List the changed definitions that wait for an admin."""
    require_role(user, "admin")
    waiting, end = definitions.waiting(**_filters(query)), query.offset + CHANGES_PER_PAGE
    numbers = list(waiting)[query.offset : end]
    # A change may have been accepted or taken back since it was listed.
    rows = ToolDefinition.objects.exclude(offered_hash="").in_bulk(numbers)
    items = [_change(rows[number], waiting[number]) for number in numbers if number in rows]
    return ToolChangeList(items, end if len(waiting) > end else None)


@endpoint("POST", "tools/changes/<int:number>/accept")
def accept_tool_change(user: Actor, number: int, body: Acceptance) -> AcceptedTool:
    """Accept a changed definition, for every agent that its server offers it to."""
    require_role(user, "admin")
    if (row := ToolDefinition.objects.filter(pk=number).first()) is None:
        raise NotFound(f"There is no change number {number}.")
    definitions.accept(row, body.fingerprint, by=user)
    return AcceptedTool(row.server, row.name, body.fingerprint)


ENDPOINTS = [list_tools, list_tool_changes, accept_tool_change]


def _filters(query: ToolPage) -> dict[str, str]:
    return {} if query.server is None else {"server": query.server}


def _tool(listed: known_tools.Listed) -> ToolInfo:
    return ToolInfo(
        server=listed.tool.server,
        name=listed.tool.name,
        fingerprint=listed.fingerprint,
        definition=listed.tool.definition,
        arguments=[ToolArgument(*argument) for argument in listed.arguments],
        agents=listed.agents,
        calls=listed.calls,
        policies=[
            PolicyRulings(policy, [], found)
            if isinstance(found, str)
            else PolicyRulings(policy, [Ruling(*each) for each in found], None)
            for policy, found in listed.rulings.items()
        ],
    )


def _change(row: ToolDefinition, agents: list[str]) -> ToolChange:
    return ToolChange(
        number=row.pk,
        server=row.server,
        name=row.name,
        fingerprint=row.offered_hash,
        offered=json.loads(row.offered),
        accepted=json.loads(row.accepted) if row.accepted else None,
        diff=definitions.diff_as_text(row),
        agents=agents,
    )
