"""Tags for the frame around every page."""

import re
from datetime import datetime
from typing import Any

from django import template
from django.contrib.humanize.templatetags.humanize import naturaltime
from django.forms import BoundField
from django.templatetags.static import static
from django.utils.html import format_html
from django.utils.safestring import SafeString

from accounts import lookups
from accounts.models import ROLES

register = template.Library()
register.simple_tag(lookups.all_paused)

#: Label, path and who sees it, in sections.
NAVIGATION: list[list[tuple[str, str, tuple[str, ...]]]] = [
    [
        ("Overview", "/", ROLES),
        ("Approvals", "/approvals/", ("decider",)),
        ("Sessions", "/sessions/", (*ROLES, "owner")),
        ("Policies", "/policies/", ROLES),
        ("Ledger", "/ledger/", ("admin", "auditor")),
    ],
    [
        ("Agents", "/agents/", ("admin",)),
        ("Tools", "/tools/", ("admin",)),
        ("Users", "/users/", ("admin",)),
        ("Notifications", "/notifications/", ("admin",)),
    ],
]


@register.simple_tag(takes_context=True)
def navigation(context: template.Context, decides: bool) -> list[list[dict[str, Any]]]:
    """List the menu's sections. `decides` says that the user is a reviewer, or has been assigned a call."""
    request = context["request"]
    held, area = set(request.user.roles), request.path.split("/")[1]
    if not held and request.user.agents.exists():
        held.add("owner")
    if decides:
        held.add("decider")
    sections = (
        [
            {"label": label, "path": path, "icon": label.lower(), "current": path.strip("/") == area}
            for label, path, roles in section
            if held & set(roles)
        ]
        for section in NAVIGATION
    )
    return [section for section in sections if section]


@register.simple_tag
def icon(name: str) -> SafeString:
    sprite = static("custos/icons.svg")
    return format_html('<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', sprite, name)


@register.filter
def without_placeholder(field: BoundField) -> SafeString:
    """allauth repeats each label as a placeholder, which looks like a filled-in field."""
    return field.as_widget(attrs={"placeholder": False})


@register.filter
def moment(value: datetime | str | None) -> str:
    """How long ago or ahead a time is, with the exact one on hover."""
    if not value:
        return ""
    at = datetime.fromisoformat(value) if isinstance(value, str) else value
    near = str(naturaltime(at)).replace("\xa0", " ")
    near = re.sub(r", \d+ \w+", "", near)
    exact = f"{at:%Y-%m-%d %H:%M:%S} UTC"
    return format_html('<time class="nowrap" datetime="{}" title="{}">{}</time>', at.isoformat(), exact, near)
