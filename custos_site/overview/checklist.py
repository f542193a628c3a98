"""What a new installation still needs."""

from typing import NamedTuple

from django.urls import reverse

from accounts.models import Agent, User
from approvals.notifications.models import Destination
from decisions.models import DecidedCall
from ledger.models import DecisionCount
from policies.models import StoredPolicy


class ChecklistItem(NamedTuple):
    title: str
    hint: str
    address: str
    done: bool
    optional: bool = False


def steps() -> list[ChecklistItem]:
    """Empty once all but the optional ones are done."""
    agent = Agent.objects.order_by("pk").first()
    found = [
        ChecklistItem(
            "Publish a policy",
            "It says what is allowed, denied or held. Begin with a starter.",
            reverse("policies:index"),
            StoredPolicy.objects.exists(),
        ),
        ChecklistItem(
            "Add an agent",
            "It gets a key, and its calls are judged by the policy that you choose.",
            reverse("accounts:add_agent"),
            agent is not None,
        ),
        ChecklistItem(
            "Make the first call",
            "The agent’s page shows how to connect the SDK, the MCP proxy or the hook.",
            reverse("accounts:agent", args=[agent.pk]) if agent else reverse("accounts:agents"),
            DecisionCount.objects.exists()
            or DecidedCall.objects.exists()
            or Agent.objects.exclude(pruned_until="").exists(),
        ),
        ChecklistItem(
            "Add a reviewer",
            "Only reviewers see held calls and decide them.",
            reverse("accounts:users"),
            User.objects.filter(is_active=True, is_reviewer=True).exists(),
        ),
        ChecklistItem(
            "Set up notifications",
            "Tell reviewers of held calls by mail, Slack or a webhook.",
            reverse("notifications:index"),
            Destination.objects.shared().exists(),
            optional=True,
        ),
    ]
    return [] if all(step.done or step.optional for step in found) else found
