"""Changes to agents, their keys and their sessions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import product
from typing import NamedTuple

from django.db import IntegrityError
from django.db.models import Q
from django.utils import timezone
from msgspec import UNSET, UnsetType

from accounts import credentials, sessions
from accounts.models import Agent, AgentKey, InstallationState, User
from accounts.names import clean_name
from accounts.permissions import Actor, change_event, require_role
from custos.errors import Conflict, InvalidInput, NotFound
from custos.evidence.records import Event, timestamp
from custos.text import one_line
from custos_base.db import ROWS_PER_STATEMENT, write
from ledger.recording import record

MAX_POLICY_ID = 256


class AgentSettings(NamedTuple):
    policy: str
    #: Unset, a new agent belongs to the person who adds it, and any other keeps its owner.
    owner: User | UnsetType | None = UNSET


def add_agent(
    name: str, *, policy: str, by: Actor, owner: User | UnsetType | None = UNSET
) -> tuple[Agent, str]:
    """Add an agent, and return it with its first key. By default it belongs to the person who adds it."""
    return add_agents({name: AgentSettings(policy, owner)}, by=by)[0]


def add_agents(wanted: Mapping[str, AgentSettings], *, by: Actor) -> list[tuple[Agent, str]]:
    """Add agents, many to a statement, since calls may be waiting for the transaction to end."""
    require_role(by, "admin")
    adder = by if isinstance(by, User) else None
    agents = [
        Agent(
            name=clean_name(name, "An agent's name"),
            policy=clean_policy(policy),
            owner=adder if owner is UNSET else owner,
        )
        for name, (policy, owner) in wanted.items()
    ]
    with write():
        try:
            with write():
                Agent.objects.bulk_create(agents)
        except IntegrityError:
            for agent in agents:
                if Agent.objects.filter(name=agent.name).exists():
                    raise Conflict(f"There is already an agent named {agent}.") from None
            raise
        record(
            *(
                _event("agent.add", each, by, policy=each.policy, owner=_name_of(each.owner))
                for each in agents
            )
        )
        return list(zip(agents, _new_keys(agents, by), strict=True))


def change_agent(
    agent: Agent, *, policy: str | UnsetType = UNSET, owner: User | UnsetType | None = UNSET, by: Actor
) -> None:
    require_role(by, "admin")
    with write():
        _lock(agent)
        change_agents({agent: AgentSettings(agent.policy if policy is UNSET else policy, owner)}, by=by)


def change_agents(wanted: Mapping[Agent, AgentSettings], *, by: Actor) -> None:
    """Change and record locked agents' settings, for an action that has checked the right to."""
    by_policy: defaultdict[str, list[Agent]] = defaultdict(list)
    by_owner: defaultdict[User | None, list[Agent]] = defaultdict(list)
    for agent, (typed, owner) in wanted.items():
        policy, owner = clean_policy(typed), agent.owner if owner is UNSET else owner
        if agent.is_personal and (policy, owner) != (agent.policy, agent.owner):
            raise Conflict(f"{agent} stays with its user, and has the policy of their group.")
        by_policy[policy].append(agent)
        if owner != agent.owner:
            by_owner[owner].append(agent)
    for policy, agents in by_policy.items():
        set_policy(agents, policy, by=by)
    for owner, agents in by_owner.items():
        name = _name_of(owner)
        record(*(_event("agent.owner", each, by, owner=name, before=_name_of(each.owner)) for each in agents))
        _update(Agent, agents, owner=owner)


def set_policy(agents: Iterable[Agent], policy: str, *, by: Actor) -> None:
    """Change and record locked agents' policy, for an action that has checked the right to."""
    changed = [agent for agent in agents if agent.policy != policy]
    record(*(_event("agent.policy", each, by, policy=policy, before=each.policy) for each in changed))
    _update(Agent, changed, policy=policy)


def issue_agent_key(agent: Agent, *, overlap: timedelta | None = None, by: Actor) -> str:
    """A new key. With `overlap`, the agent's other keys end after that long, unless they end sooner."""
    require_role(by, "admin")
    if agent.is_personal:
        raise Conflict(f"Only its user can get a key for {agent}, with `custos login`.")
    with write():
        _lock(agent)
        detail: dict[str, object] = {}
        if overlap is not None:
            ends = timezone.now() + overlap
            older = agent.keys.filter(Q(expires_at=None) | Q(expires_at__gt=ends), revoked_at=None)
            detail = {"replaces": sorted(key.pk for key in older), "from": timestamp(ends.timestamp())}
            older.update(expires_at=ends)
        return new_key(agent, by=by, **detail)


def new_key(agent: Agent, *, by: Actor, **detail: object) -> str:
    """Make and record a locked agent's key, for an action that has checked the right to."""
    return _new_keys([agent], by, **detail)[0]


def _new_keys(agents: list[Agent], by: Actor, **detail: object) -> list[str]:
    secrets = [credentials.new_secret(credentials.AGENT_KEY) for _ in agents]
    keys = AgentKey.objects.bulk_create(
        AgentKey(agent=agent, **credentials.stored_fields(secret))
        for agent, secret in zip(agents, secrets, strict=True)
    )
    record(*(_event("key.issue", key.agent, by, key=key.pk, **detail) for key in keys))
    return secrets


def revoke_agent_keys(agent: Agent, *, only: int | None = None, by: Actor) -> int:
    """Revoke all of an agent's keys, or `only` that one. Returns how many were still working."""
    require_role(by, "admin")
    with write():
        _lock(agent)
        if only is not None and only not in agent.keys.values_list("pk", flat=True):
            raise NotFound(f"{agent} has no key number {only}.")
        return end_keys([agent], only=only, by=by)


def end_keys(agents: Iterable[Agent], *, only: int | None = None, by: Actor) -> int:
    """Revoke and record locked agents' keys, for an action that has checked the right to."""
    by_id, live = {agent.pk: agent for agent in agents}, AgentKey.objects.live().order_by("pk").only("agent")
    keys = [key for ids in _chunks([*by_id]) for key in live.filter(agent__in=ids) if only in (None, key.pk)]
    _update(AgentKey, keys, revoked_at=timezone.now())
    record(*(_event("key.revoke", by_id[key.agent_id], by, key=key.pk) for key in keys))
    return len(keys)


def pause_agent(agent: Agent, paused: bool, *, by: Actor) -> None:
    """While an agent is paused, its new calls are denied and none of its held calls is released."""
    require_role(by, "admin")
    with write():
        if Agent.objects.filter(pk=agent.pk, paused=not paused).update(paused=paused):
            record(change_event("agent.pause" if paused else "agent.resume", by=by, subject=agent.name))
    agent.paused = paused


def pause_all(paused: bool, *, by: Actor) -> None:
    """Covers agents added later too. Lifting it leaves each agent's own pause as it was."""
    require_role(by, "admin")
    with write():
        InstallationState.objects.select_for_update().first()  # Changes to users lock it before agents too.
        lock_all_agents()  # So that nothing is allowed once this has returned.
        if InstallationState.objects.filter(pk=1, all_paused=not paused).update(all_paused=paused):
            record(change_event("agents.pause" if paused else "agents.resume", by=by, subject="all agents"))


def reset_session(agent: Agent, key: str, *, seen: str | None = None, by: Actor) -> None:
    """Make a session clean. `seen` is the level that `by` was shown: it must not have changed."""
    require_role(by, "admin", or_user=agent.owner_id)
    with write():
        _lock(agent)
        session = sessions.find(agent, key)
        if session is None:
            return
        if seen not in (None, session.level):
            raise Conflict(
                f"The session's taint is now {session.level}. Look at it again before resetting it."
            )
        sessions.delete(agent, key)
        event = change_event("session.reset", by=by, subject=agent.name, before=session.level)
        record({**event, "actor": {"id": agent.name}, "session": key})


def lock_all_agents() -> None:
    """Wait for the batches in flight, and hold off new ones until the transaction ends."""
    list(Agent.objects.select_for_update(no_key=True).order_by("pk").values_list("pk"))


def _lock(agent: Agent) -> None:
    """Take turns with the agent's calls, and read its row afresh."""
    agent.refresh_from_db(from_queryset=Agent.objects.select_for_update(no_key=True))


def _update(model: type[Agent | AgentKey], rows: Sequence[Agent | AgentKey], **values: object) -> None:
    """Give all these rows the same values, in the database and in the objects."""
    for ids in _chunks([row.pk for row in rows]):
        model.objects.filter(pk__in=ids).update(**values)
    for row, (field, value) in product(rows, values.items()):
        setattr(row, field, value)


def _chunks(ids: list[int]) -> Iterator[list[int]]:
    return (ids[start : start + ROWS_PER_STATEMENT] for start in range(0, len(ids), ROWS_PER_STATEMENT))


def _event(action: str, agent: Agent, by: Actor, **detail: object) -> Event:
    return change_event(action, by=by, subject=agent.name, **detail)


def _name_of(user: User | None) -> str | None:
    return user.username if user else None


def clean_policy(text: str) -> str:
    policy = text.strip()
    if not 0 < len(policy) <= MAX_POLICY_ID or "\0" in policy or not _is_unicode(policy):
        raise InvalidInput(f"“{one_line(policy[:40])}” can't be a policy's id.")
    return policy


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
