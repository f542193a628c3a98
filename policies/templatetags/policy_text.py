"""How the policy pages spell decisions, hashes and the loader's messages."""

import re
from typing import Any

from django import template
from django.utils.html import escape, format_html, format_html_join
from django.utils.safestring import SafeString

from custos.policy import describe
from custos.text import one_line, visible
from policies import findings
from policies.importers import ImportGraph

register = template.Library()
register.filter("describe", describe)
register.filter("effect", findings.effect)

_CODE = re.compile("`([^`]+)`")
_WORDS = {"needs_approval": "hold"}


@register.filter
def decision_badge(decision: str) -> SafeString:
    tone = "info" if decision in ("redirect", "transform") else decision
    return format_html('<span class="badge {}">{}</span>', tone, _WORDS.get(decision, decision))


@register.filter
def short_hash(policy_hash: str) -> str:
    return policy_hash.removeprefix("sha256:")[:10]


@register.filter
def with_code(message: str) -> SafeString:
    """One line, with what stands in backticks set as code."""
    parts = _CODE.split(one_line(message))
    marked = [format_html("<code>{}</code>", part) if at % 2 else part for at, part in enumerate(parts)]
    return format_html_join("", "{}", zip(marked))


@register.filter
def list_items(text: str) -> SafeString:
    """An item for each line. A template's loop takes a second over the longest policies."""
    lines = escape(visible(text.removesuffix("\n")))
    return SafeString("<li>" + lines.replace("\n", "</li><li>") + "</li>")


@register.inclusion_tag("policies/_imports.html", takes_context=True)
def import_notices(context: template.RequestContext, name: str) -> dict[str, Any]:
    """Name a policy's importers, and say where it or one of them holds an older version."""
    graph = ImportGraph()
    return {
        "name": name,
        "is_admin": context["request"].user.is_admin,
        "importers": graph.importers(name),
        "left_behind": graph.left_behind(name),
        "outdated": graph.outdated.get(name),
    }
