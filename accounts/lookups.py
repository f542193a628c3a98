"""Finding users, agents and policies by the names that people type."""

from collections.abc import Collection

from django.apps import apps
from django.db.models import QuerySet

from accounts.models import Agent, InstallationState, User
from accounts.names import clean_name
from custos.errors import NotFound


def user_named(name: str) -> User:
    try:
        return User.objects.get_by_natural_key(name := clean_name(name, "A user's name"))
    except User.DoesNotExist:
        raise NotFound(f"There is no user named {name}.") from None


def agent_named(name: str) -> Agent:
    try:
        return Agent.objects.get(name=(name := clean_name(name, "An agent's name")))
    except Agent.DoesNotExist:
        raise NotFound(f"There is no agent named {name}.") from None


def published_policies() -> list[str]:
    """The ids that an agent can be given. `policies` stands above this app, so it is not imported."""
    stored = apps.get_model("policies", "StoredPolicy")
    return list(stored.objects.order_by("name").values_list("name", flat=True))


def reviewers(groups: Collection[str]) -> QuerySet[User]:
    """Return the active reviewers in any of these groups. The name "" stands for every reviewer."""
    users = User.objects.filter(is_active=True, is_reviewer=True)
    return users if "" in groups else users.filter(review_groups__name__in=groups).distinct()


def all_paused() -> bool:
    return InstallationState.objects.filter(all_paused=True).exists()
