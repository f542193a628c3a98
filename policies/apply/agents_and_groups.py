"""Makes agents and review groups match a folder's lists, inside the caller's transaction."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from msgspec import UNSET

from accounts import actions
from accounts.agents.actions import AgentSettings, add_agents, change_agents, end_keys
from accounts.lookups import user_named
from accounts.models import Agent, AgentKey, ReviewGroup, User
from accounts.names import clean_name
from accounts.permissions import Actor, require_scope
from custos.errors import InvalidInput, NotFound
from custos.text import one_line
from policies import store
from policies.apply.shapes import Change, WantedAgent, WantedGroup

Wanted = TypeVar("Wanted")


def match_agents(listed: Mapping[str, WantedAgent], *, prune: bool, by: Actor) -> list[Change]:
    """Add and change agents, and return the changes. A pause is left alone, so that CI never lifts one.

    Calls wait while the caller has all agents locked, so nothing here takes a statement for each agent.
    """
    agents = {agent.name: agent for agent in Agent.objects.select_related("owner")}
    users = {user.username: user for user in User.objects.all()}
    wanted = _by_clean_name(listed, "An agent's name")
    published, added, changed = set(), {}, {}
    for name, each in wanted.items():
        agent, owner = agents.get(name), each.owner
        user = users.get(owner) or _user(owner, f"agent {name}") if isinstance(owner, str) else owner
        if agent and agent.policy == each.policy and user in (UNSET, agent.owner):
            continue
        require_scope(by, f"agents/{name}")
        if each.policy not in published:
            _require_published(each.policy, f"agent {name}")
            published.add(each.policy)
        if agent:
            changed[agent] = AgentSettings(each.policy, user)
        else:
            added[name] = AgentSettings(each.policy, user)
    before = {agent: _describe(agent) for agent in changed}
    change_agents(changed, by=by)
    changes = [Change("change", "agent", a.name, f"{_describe(a)} (was: {was})") for a, was in before.items()]
    changes += [Change("add", "agent", a.name, _describe(a), key) for a, key in add_agents(added, by=by)]
    unlisted = [agents[name] for name in sorted(agents.keys() - wanted.keys())]
    return changes + _revoke(unlisted, by) if prune else changes


def _revoke(unlisted: list[Agent], by: Actor) -> list[Change]:
    with_keys = set(AgentKey.objects.live().values_list("agent", flat=True))
    ended = [agent for agent in unlisted if agent.pk in with_keys and not agent.is_personal]
    for agent in ended:
        require_scope(by, f"agents/{agent}")
    end_keys(ended, by=by)
    return [Change("revoke", "agent", agent.name, "it is not listed, so all its keys end") for agent in ended]


def without_a_key(listed: Iterable[str]) -> list[str]:
    """Return those of a folder's agents that can't call, such as one that was pruned and is listed again."""
    working = set(AgentKey.objects.live().values_list("agent__name", flat=True))
    return sorted({clean_name(name, "An agent's name") for name in listed} - working)


def match_groups(listed: Mapping[str, WantedGroup], *, prune: bool, by: Actor) -> Iterator[Change]:
    """Add groups, set their members and their policy for personal keys, and yield each change."""
    groups = {group.name: group for group in ReviewGroup.objects.prefetch_related("members")}
    moves: dict[User, set[str]] = {}
    now_given: list[tuple[ReviewGroup, str]] = []
    no_longer_given: list[ReviewGroup] = []
    for name, wanted in _by_clean_name(listed, "A group's name").items():
        group = groups.pop(name, None)
        before = after = set(group.members.all() if group else ())
        if wanted.members is not UNSET:
            after = {_user(member, f"group {name}") for member in wanted.members}
            # Whom single sign-on has put into the group, it also takes out.
            after |= {user for user in before if name in user.from_claims.get("groups", ())}
        had = group.policy if group else ""
        policy = had if wanted.policy is UNSET else wanted.policy or ""
        if group and (after, policy) == (before, had):
            continue
        require_scope(by, "groups")
        said = []
        stored = actions.add_group(name, by=by)
        if policy != had:
            if policy:
                _require_published(policy, f"group {name}")
                now_given.append((stored, policy))
            else:
                no_longer_given.append(stored)
            said.append(f"policy for personal keys {policy or 'none'} (was: {had or 'none'})")
        for user in sorted(after ^ before, key=str):
            moves.setdefault(user, set()).add(name)
            said.append(f"{user} {'joins' if user in after else 'leaves'}")
        yield Change("change" if group else "add", "group", name, ", ".join(said) or "no members")
    # A user's personal keys end once no group gives them a policy. So policies are given first and
    # taken last, and each user moves between groups in one step.
    for stored, policy in now_given:
        actions.set_group_policy(stored, policy, by=by)
    for user, joined_or_left in moves.items():
        present = set(user.review_groups.values_list("name", flat=True))
        actions.change_user(user, groups=present ^ joined_or_left, by=by)
    for stored in no_longer_given:
        actions.set_group_policy(stored, "", by=by)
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
        raise NotFound(f"{where}: {error} Add them first, with `custos user add`.") from None


def _require_published(policy: str, where: str) -> None:
    if not (policy.isprintable() and store.current_hash(policy)):
        raise NotFound(f"{where}: neither the folder nor the server has a policy {one_line(policy)}")


def _describe(agent: Agent) -> str:
    return f"policy {agent.policy}, " + (f"owner {agent.owner}" if agent.owner else "no owner")
