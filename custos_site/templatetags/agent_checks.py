"""Lets an agent's page show what is amiss with its policy. `accounts` can't import `policies` itself."""

from django import template

from policies.checks import agent_warnings

register = template.Library()
register.filter(agent_warnings)
