"""How the policy pages spell decisions and hashes."""

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

register = template.Library()

_WORDS = {"needs_approval": "hold"}


@register.filter
def decision_badge(decision: str) -> SafeString:
    tone = "info" if decision in ("redirect", "transform") else decision
    return format_html('<span class="badge {}">{}</span>', tone, _WORDS.get(decision, decision))


@register.filter
def short_hash(policy_hash: str) -> str:
    return policy_hash.removeprefix("sha256:")[:10]
