"""Lets an agent's page show what is amiss with its policy. `accounts` can't import `policies` itself."""

from django import template

from policies.checks import agent_warnings
from policies.importers import ImportGraph

register = template.Library()
register.filter(agent_warnings)


@register.simple_tag
def policies_with_older_imports() -> set[str]:
    return set(ImportGraph().outdated)
