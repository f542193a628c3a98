"""The tools that agents have reported: for the Tools page, for drafting a policy, and for checking one."""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from django.db.models import Count, Max, QuerySet

from accounts.models import Agent
from custos.call import Actor
from custos.policy import Policy, PolicyError
from custos.policy.partial import possible_rulings
from custos.tools.known import KnownTool, alternatives, types_of
from custos.tools.mistakes import mistakes
from decisions.models import ToolDefinition
from ledger.models import IndexRow
from policies import store
from policies.checks import Reader

#: Use is counted in this many of the ledger's newest records, so that its cost does not grow with the ledger.
RECORDS_COUNTED = 100_000
#: A policy is checked against at most so many definitions.
MOST_TOOLS = 5000


class Argument(NamedTuple):
    name: str
    type: str
    required: bool


class Listed(NamedTuple):
    """A row of the Tools page."""

    tool: KnownTool
    fingerprint: str
    agents: list[str]
    calls: int
    #: For each of its agents' policies, every decision that a call could get, with its rule.
    rulings: dict[str, list[tuple[str, str]] | str]

    @property
    def arguments(self) -> list[Argument]:
        schema, required = self.tool.schema, self.tool.schema.get("required")
        return [
            Argument(
                name,
                " or ".join(sorted(types_of(alternatives(part, schema)) or ["any"])),
                isinstance(required, list) and name in required,
            )
            for name, part in self.tool.arguments.items()
        ]

    @property
    def text(self) -> str:
        return json.dumps(self.tool.definition, indent=2, ensure_ascii=False)


def accepted(**filters: Any) -> QuerySet[ToolDefinition]:
    """Return one row for each accepted definition, however many agents have it."""
    rows = ToolDefinition.objects.filter(**filters).exclude(accepted_hash="")
    latest = rows.values("server", "name", "accepted_hash").annotate(last=Max("pk")).values("last")
    return ToolDefinition.objects.filter(pk__in=latest).defer("offered").order_by("server", "name", "pk")


def as_known(rows: Iterable[ToolDefinition]) -> list[KnownTool]:
    return [KnownTool(row.server, json.loads(row.accepted)) for row in rows]


def _recent_decisions() -> QuerySet[IndexRow]:
    newest = IndexRow.objects.aggregate(seq=Max("seq"))["seq"] or 0
    return IndexRow.objects.filter(seq__gt=newest - RECORDS_COUNTED, type="decision")


def listed(rows: list[ToolDefinition]) -> list[Listed]:
    """Return each definition with its agents, its use and what their policies do with it."""
    names = {row.name for row in rows}
    users: dict[tuple[str, str], list[tuple[str, str]]] = {}
    holders = ToolDefinition.objects.filter(name__in=names).order_by("agent__name")
    for server, fingerprint, *agent in holders.values_list(
        "server", "accepted_hash", "agent__name", "agent__policy"
    ):
        users.setdefault((server, fingerprint), []).append((agent[0], agent[1]))
    counts = _recent_decisions().filter(tool__in=names).values_list("agent", "tool").annotate(Count("seq"))
    calls = Counter({(agent, tool): count for agent, tool, count in counts})
    policies = {name: _current(name) for name in {policy for each in users.values() for _, policy in each}}
    found = []
    for row, tool in zip(rows, as_known(rows), strict=True):
        agents = users.get((row.server, row.accepted_hash), [])
        by_policy = {policy: agent for agent, policy in agents}
        rulings = {name: _rulings(policies[name], tool, agent) for name, agent in by_policy.items()}
        used = sum(calls[agent, row.name] for agent, _ in agents)
        found.append(Listed(tool, row.accepted_hash, [agent for agent, _ in agents], used, rulings))
    return found


def _current(name: str) -> Policy | None:
    with suppress(PolicyError):
        return store.current(name)
    return None


def _rulings(policy: Policy | None, tool: KnownTool, agent: str) -> list[tuple[str, str]] | str:
    if policy is None:
        return "not published, so it denies"
    if policy.engine != "native":
        return f"decided by {policy.engine}"
    return possible_rulings(policy, tool.name, tool.server or None, Actor(agent))


def for_policy(name: str, **_: Any) -> list[KnownTool]:
    """Return the tools of a policy's agents, or every agent's if the policy has no agent yet."""
    agents = Agent.objects.filter(policy=name)
    filters = {"agent__in": agents} if agents.exists() else {}  # With a join, SQLite reads every definition.
    return as_known(accepted(**filters)[:MOST_TOOLS])


def warnings(policy: Policy, read: Reader, **_: Any) -> list[str]:
    """Return a policy's mistakes about the tools of its agents. One for no MCP tool at all has none."""
    tools = for_policy(policy.id)
    named = {name for rule in policy.index.compiled for name in rule.names or ()}
    if not tools or (named and named.isdisjoint(tool.name for tool in tools) and not _has_agents(policy)):
        return []
    if not mistakes(policy, tools, set()):  # Past calls can only excuse one, and reading them is slow.
        return []
    found = mistakes(policy, tools, read(_called_tools).get(policy.id, ()))
    return [f"line {problem.line}: {problem.message} ({problem.hint})" for problem in found]


def _called_tools() -> dict[str | None, list[str]]:
    """Return the names of the tools that were called lately, by policy."""
    called: dict[str | None, list[str]] = {}
    for policy, tool in _recent_decisions().values_list("policy", "tool").distinct():
        if tool and len(names := called.setdefault(policy, [])) < MOST_TOOLS:
            names.append(tool)
    return called


def _has_agents(policy: Policy) -> bool:
    return ToolDefinition.objects.filter(agent__in=Agent.objects.filter(policy=policy.id)).exists()
