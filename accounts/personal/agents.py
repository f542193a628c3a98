"""Each person's own agent, which has the policy of their group. Call these with the users locked."""

from collections.abc import Iterable
from itertools import count

from django.db.models import QuerySet

from accounts.agents.actions import end_keys, set_policy
from accounts.models import Agent, User
from accounts.names import MAX_NAME
from accounts.permissions import Actor, change_event
from custos.errors import Conflict
from ledger.recording import record


def policy_for(user: User, present: str | None) -> str:
    """Return the policy that the user's groups give. Of several, that is the `present` one, or none."""
    given = dict(user.review_groups.exclude(policy="").values_list("name", "policy"))
    policies = set(given.values())
    if not policies:
        raise Conflict(
            f"{user} is in no group that has a policy for personal keys. "
            "An admin can set one under Users → Review groups."
        )
    if present is not None and present in policies:
        return present
    if len(policies) > 1:
        raise Conflict(
            f"The groups of {user} ({', '.join(given)}) have different policies for personal keys. "
            "An admin must leave only one."
        )
    return policies.pop()


def agent_for(user: User) -> Agent:
    """Return the user's personal agent, locked, and add it if this is their first key."""
    agent = _locked_agents([user]).first()
    policy = policy_for(user, agent.policy if agent else None)
    if agent is None:
        agent = Agent.objects.create(name=_free_name(user), policy=policy, owner=user, is_personal=True)
        detail = {"policy": policy, "owner": user.username, "personal": True}
        record(change_event("agent.add", by=user, subject=agent.name, **detail))
    set_policy([agent], policy, by=user)
    return agent


def follow_groups(users: Iterable[User], *, by: Actor) -> None:
    """Give these users' agents the policy that their groups now give, or else revoke their keys."""
    for agent in _locked_agents(users):
        assert agent.owner is not None
        try:
            set_policy([agent], policy_for(agent.owner, agent.policy), by=by)
        except Conflict:
            end_keys([agent], by=by)


def _locked_agents(users: Iterable[User]) -> QuerySet[Agent]:
    return (
        Agent.objects.select_for_update(no_key=True).filter(is_personal=True, owner__in=users).order_by("pk")
    )


def _free_name(user: User) -> str:
    endings = (" (personal)" if number == 1 else f" (personal {number})" for number in count(1))
    names = (user.username[: MAX_NAME - len(ending)].rstrip() + ending for ending in endings)
    return next(name for name in names if not Agent.objects.filter(name=name).exists())
