"""Lets an agent's page show its limits, and what is amiss with its policy.

`accounts` can't import `policies` itself.
"""

from contextlib import suppress

from django import template

from accounts.models import Agent
from custos.lifecycle.usage import Usage
from custos.policy import PolicyError
from policies.checks import agent_warnings
from policies.counters import usage_of
from policies.importers import ImportGraph

register = template.Library()
register.filter(agent_warnings)


@register.simple_tag
def policies_with_older_imports() -> set[str]:
    return set(ImportGraph().outdated)


@register.simple_tag
def limit_usage(agent: Agent) -> list[Usage]:
    with suppress(PolicyError):
        return usage_of(agent)
    return []
