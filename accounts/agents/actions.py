"""Changes to agents, their keys and their sessions."""

from datetime import timedelta

from django.db.models import Q
from django.utils import timezone
from msgspec import UNSET, UnsetType

from accounts import credentials, sessions
from accounts.models import Agent, AgentKey, InstallationState, User
from accounts.names import clean_name
from accounts.permissions import Actor, change_event, require_role
from custos.errors import Conflict, InvalidInput, NotFound
from custos.evidence.records import timestamp
from custos.text import one_line
from custos_base.db import write
from ledger.recording import record

MAX_POLICY_ID = 256


def add_agent(
    name: str, *, policy: str, by: Actor, owner: User | UnsetType | None = UNSET
) -> tuple[Agent, str]:
    """Add an agent, and return it with its first key. By default it belongs to the person who adds it."""
    require_role(by, "admin")
    if owner is UNSET:
        owner = by if isinstance(by, User) else None
    name, policy = clean_name(name, "An agent's name"), clean_policy(policy)
    with write():
        agent, created = Agent.objects.get_or_create(name=name, defaults={"policy": policy, "owner": owner})
        if not created:
            raise Conflict(f"There is already an agent named {name}.")
        record(change_event("agent.add", by=by, subject=name, policy=policy, owner=_name_of(owner)))
        return agent, issue_agent_key(agent, by=by)


def change_agent(
    agent: Agent, *, policy: str | UnsetType = UNSET, owner: User | UnsetType | None = UNSET, by: Actor
) -> None:
    require_role(by, "admin")
    with write():
        _lock(agent)
        policy = agent.policy if policy is UNSET else clean_policy(policy)
        owner = agent.owner if owner is UNSET else owner
        if agent.is_personal and (policy, owner) != (agent.policy, agent.owner):
            raise Conflict(f"{agent} stays with its user, and has the policy of their group.")
        set_policy(agent, policy, by=by)
        if owner != agent.owner:
            detail = {"owner": _name_of(owner), "before": _name_of(agent.owner)}
            record(change_event("agent.owner", by=by, subject=agent.name, **detail))
        agent.owner = owner
        agent.save(update_fields=["owner"])


def set_policy(agent: Agent, policy: str, *, by: Actor) -> None:
    """Change and record a locked agent's policy, for an action that has checked the right to."""
    if policy != agent.policy:
        record(change_event("agent.policy", by=by, subject=agent.name, policy=policy, before=agent.policy))
        agent.policy = policy
        agent.save(update_fields=["policy"])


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
    secret = credentials.new_secret(credentials.AGENT_KEY)
    key = agent.keys.create(**credentials.stored_fields(secret))
    record(change_event("key.issue", by=by, subject=agent.name, key=key.pk, **detail))
    return secret


def revoke_agent_keys(agent: Agent, *, only: int | None = None, by: Actor) -> int:
    """Revoke all of an agent's keys, or `only` that one. Returns how many were still working."""
    require_role(by, "admin")
    with write():
        _lock(agent)
        if only is not None and only not in agent.keys.values_list("pk", flat=True):
            raise NotFound(f"{agent} has no key number {only}.")
        return end_keys(agent, only=only, by=by)


def end_keys(agent: Agent, *, only: int | None = None, by: Actor) -> int:
    """Revoke and record a locked agent's keys, for an action that has checked the right to."""
    live = AgentKey.objects.live().filter(agent=agent).order_by("pk")
    ids = [key.pk for key in live if only in (None, key.pk)]
    if ids:
        agent.keys.filter(pk__in=ids).update(revoked_at=timezone.now())
        record(*(change_event("key.revoke", by=by, subject=agent.name, key=pk) for pk in ids))
    return len(ids)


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


def _name_of(user: User | None) -> str | None:
    return user.username if user else None


def clean_policy(text: str) -> str:
    policy = text.strip()
    if not 0 < len(policy) <= MAX_POLICY_ID or "\0" in policy or not _is_unicode(policy):
        raise InvalidInput(f"“{one_line(policy[:40])}” can't be a policy's id.")
    return policy


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
