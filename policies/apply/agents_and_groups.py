"""Makes agents and review groups match a folder's lists, inside the caller's transaction."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from msgspec import UNSET

from accounts import actions
from accounts.lookups import user_named
from accounts.models import Agent, AgentKey, ReviewGroup, User
from accounts.names import clean_name
from accounts.permissions import Actor, require_scope
from custos.errors import InvalidInput, NotFound
from custos.text import one_line
from policies import store
from policies.apply.shapes import Change, WantedAgent, WantedGroup

Wanted = TypeVar("Wanted")


def match_agents(listed: Mapping[str, WantedAgent], *, prune: bool, by: Actor) -> Iterator[Change]:
    """Add and change agents, and yield each change. A pause is left alone, so that CI never lifts one."""
    agents = {agent.name: agent for agent in Agent.objects.select_related("owner")}
    for name, wanted in _by_clean_name(listed, "An agent's name").items():
        agent = agents.pop(name, None)
        owner = _user(wanted.owner, f"agent {name}") if isinstance(wanted.owner, str) else wanted.owner
        if agent and agent.policy == wanted.policy and owner in (UNSET, agent.owner):
            continue
        require_scope(by, f"agents/{name}")
        if not (wanted.policy.isprintable() and store.current_hash(wanted.policy)):
            missing = one_line(wanted.policy)
            raise NotFound(f"agent {name}: neither the folder nor the server has a policy {missing}")
        if agent:
            before = _describe(agent)
            actions.change_agent(agent, policy=wanted.policy, owner=owner, by=by)
            yield Change("change", "agent", name, f"{_describe(agent)} (was: {before})")
        else:
            agent, key = actions.add_agent(name, policy=wanted.policy, owner=owner, by=by)
            yield Change("add", "agent", name, _describe(agent), key)
    with_keys = set(AgentKey.objects.live().values_list("agent", flat=True)) if prune else ()
    for name, agent in sorted(agents.items()):
        if agent.pk in with_keys:
            require_scope(by, f"agents/{name}")
            actions.revoke_agent_keys(agent, by=by)
            yield Change("revoke", "agent", name, "it is not listed, so all its keys end")


def match_groups(listed: Mapping[str, WantedGroup], *, prune: bool, by: Actor) -> Iterator[Change]:
    """Add groups and set their members, and yield each change."""
    groups = {group.name: group for group in ReviewGroup.objects.prefetch_related("members")}
    moves: dict[User, set[str]] = {}
    for name, wanted in _by_clean_name(listed, "A group's name").items():
        group = groups.pop(name, None)
        before = after = set(group.members.all() if group else ())
        if wanted.members is not UNSET:
            after = {_user(member, f"group {name}") for member in wanted.members}
            # Whom single sign-on has put into the group, it also takes out.
            after |= {user for user in before if name in user.from_claims.get("groups", ())}
        if group and after == before:
            continue
        require_scope(by, "groups")
        actions.add_group(name, by=by)
        for user in (moved := sorted(after ^ before, key=str)):
            moves.setdefault(user, set()).add(name)
        summary = ", ".join(f"{user} {'joins' if user in after else 'leaves'}" for user in moved)
        yield Change("change" if group else "add", "group", name, summary or "no members")
    # One change for each user, so that someone who moves between groups is never in neither.
    for user, joined_or_left in moves.items():
        present = set(user.review_groups.values_list("name", flat=True))
        actions.change_user(user, groups=present ^ joined_or_left, by=by)
    for name, group in groups.items() if prune else ():
        require_scope(by, "groups")
        actions.delete_group(group, by=by)
        yield Change("delete", "group", name, "it is not listed")


def _by_clean_name(listed: Mapping[str, Wanted], what: str) -> dict[str, Wanted]:
    found: dict[str, Wanted] = {}
    for typed, wanted in listed.items():
        if (name := clean_name(typed, what)) in found:
            raise InvalidInput(f"{name} is listed twice")
        found[name] = wanted
    return found


def _user(name: str, where: str) -> User:
    try:
        return user_named(name)
    except NotFound as error:
        raise NotFound(f"{where}: {error}") from None


def _describe(agent: Agent) -> str:
    return f"policy {agent.policy}, " + (f"owner {agent.owner}" if agent.owner else "no owner")
