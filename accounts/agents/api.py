"""The admin API for agents, their keys and sessions, and the pause. `custos agent` calls it too."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

from django.db.models import Prefetch, QuerySet
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict

from accounts import lookups, sessions
from accounts.agents import actions
from accounts.api import MAX_SECONDS, Body, Number, endpoint
from accounts.lookups import agent_named
from accounts.models import ROLES, Agent, AgentKey, User
from accounts.permissions import Actor, require_role
from custos.errors import NotFound
from custos_base.db import write

SESSIONS_PER_PAGE = 100


class AgentInfo(Struct):
    name: str
    policy: str
    #: Whether that policy is published. Until it is, the agent's calls are denied.
    published: bool
    owner: str | None
    #: The numbers of its working keys.
    keys: list[int]
    #: Paused by its own pause, or with all agents.
    state: Literal["active", "paused"]


class AgentList(Struct):
    items: list[AgentInfo]


class AgentWithKey(AgentInfo):
    key: str


class NewAgent(Body):
    name: str
    policy: str
    #: By default, the user who adds it.
    owner: str | UnsetType | None = UNSET


class AgentChange(Body):
    policy: str | UnsetType = UNSET
    owner: str | UnsetType | None = UNSET
    paused: bool | UnsetType = UNSET


class NewKey(Body):
    #: The agent's other keys end after this many seconds. Without it, they keep working.
    overlap: Annotated[int, Meta(ge=0, le=MAX_SECONDS)] | None = None


class WhichKey(Body):
    number: int | None = None


class RevokedKeys(Struct):
    revoked: int


class Pause(Body):
    paused: bool


class SessionInfo(Struct):
    session: str
    level: str
    suspicious: int
    updated_at: datetime


class SessionList(Struct):
    items: list[SessionInfo]
    #: The `before` of the next page.
    next: int | None


class SessionPage(Body):
    before: Number | None = None


class WhichSession(Body):
    session: Annotated[str, Meta(min_length=1)]
    #: If given, the reset is refused unless the session still has this level.
    level: str | None = None


@endpoint("GET", "agents")
def list_agents(user: Actor) -> AgentList:
    """List the agents."""
    require_role(user, "admin")
    return AgentList(_describe(Agent.objects.order_by("name")))


@endpoint("POST", "agents", status=201)
def add_agent(user: Actor, body: NewAgent) -> AgentWithKey:
    """Add an agent. Its first key is shown only in this answer."""
    require_role(user, "admin")
    return _with_key(*actions.add_agent(body.name, policy=body.policy, owner=_owner(body.owner), by=user))


@endpoint("POST", "agents/<path:name>/keys", status=201)
def issue_key(user: Actor, name: str, body: NewKey) -> AgentWithKey:
    """Make a new key, which is shown only in this answer."""
    agent, overlap = _for_admin(user, name), None if body.overlap is None else timedelta(seconds=body.overlap)
    return _with_key(agent, actions.issue_agent_key(agent, overlap=overlap, by=user))


@endpoint("DELETE", "agents/<path:name>/keys")
def revoke_keys(user: Actor, name: str, query: WhichKey) -> RevokedKeys:
    """Revoke all of an agent's keys, or the one with this number."""
    return RevokedKeys(actions.revoke_agent_keys(_for_admin(user, name), only=query.number, by=user))


@endpoint("GET", "agents/<path:name>/sessions")
def list_sessions(user: Actor, name: str, query: SessionPage) -> SessionList:
    """List an agent's tainted sessions, newest first."""
    rows = _for_owner_too(user, name, *ROLES).sessions.order_by("-pk").defer("sources")
    found = list((rows.filter(pk__lt=query.before) if query.before else rows)[: SESSIONS_PER_PAGE + 1])
    page = found[:SESSIONS_PER_PAGE]
    items = [SessionInfo(row.key, row.level, row.suspicious, row.updated_at) for row in page]
    return SessionList(items, page[-1].pk if len(found) > len(page) else None)


@endpoint("DELETE", "agents/<path:name>/sessions")
def reset_session(user: Actor, name: str, query: WhichSession) -> SessionInfo:
    """Make a tainted session clean. The answer is the session as it was."""
    agent = _for_owner_too(user, name, "admin")
    if (row := sessions.find(agent, query.session)) is None:
        raise NotFound(f"{agent} has no tainted session with this id.")
    actions.reset_session(agent, row.key, seen=query.level, by=user)
    return SessionInfo(row.key, row.level, row.suspicious, row.updated_at)


@endpoint("GET", "agents/<path:name>")
def show_agent(user: Actor, name: str) -> AgentInfo:
    """Show one agent."""
    return _one(_for_admin(user, name))


@endpoint("PATCH", "agents/<path:name>")
def change_agent(user: Actor, name: str, body: AgentChange) -> AgentInfo:
    """Change an agent's policy or owner, or pause or resume it."""
    agent = _for_admin(user, name)
    with write():
        actions.change_agent(agent, policy=body.policy, owner=_owner(body.owner), by=user)
        if body.paused is not UNSET:
            actions.pause_agent(agent, body.paused, by=user)
    return _one(agent)


@endpoint("GET", "pause")
def show_pause(user: Actor) -> Pause:
    """Say whether all agents are paused."""
    require_role(user, *ROLES)
    return Pause(lookups.all_paused())


@endpoint("PUT", "pause")
def set_pause(user: Actor, body: Pause) -> Pause:
    """Pause all agents, or lift that pause."""
    actions.pause_all(body.paused, by=user)
    return body


ENDPOINTS = [
    *(list_agents, add_agent, issue_key, revoke_keys, list_sessions, reset_session),
    *(show_agent, change_agent, show_pause, set_pause),
]


def _for_admin(user: Actor, name: str) -> Agent:
    """Check the role before the look-up, so that nobody else learns which agents there are."""
    require_role(user, "admin")
    return agent_named(name)


def _for_owner_too(user: Actor, name: str, *roles: str) -> Agent:
    require_role(
        user, *roles, or_user=Agent.objects.filter(name=name).values_list("owner", flat=True).first()
    )
    return agent_named(name)


def _owner(name: str | UnsetType | None) -> User | UnsetType | None:
    return lookups.user_named(name) if isinstance(name, str) else name


def _describe(agents: QuerySet[Agent]) -> list[AgentInfo]:
    all_paused, published = lookups.all_paused(), set(lookups.published_policies())
    keys = Prefetch("keys", AgentKey.objects.live().order_by("pk"))
    return [
        AgentInfo(
            name=agent.name,
            policy=agent.policy,
            published=agent.policy in published,
            owner=agent.owner.username if agent.owner else None,
            keys=[key.pk for key in agent.keys.all()],
            state="paused" if all_paused or agent.paused else "active",
        )
        for agent in agents.select_related("owner").prefetch_related(keys)
    ]


def _one(agent: Agent) -> AgentInfo:
    return _describe(Agent.objects.filter(pk=agent.pk))[0]


def _with_key(agent: Agent, key: str) -> AgentWithKey:
    return AgentWithKey(**asdict(_one(agent)), key=key)
