"""Filters for the review pages."""

import re

from django import template
from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

from accounts.models import User
from approvals import history, voters
from custos.text import visible

register = template.Library()
register.filter(history.timeline)

_SPELT_OUT = re.compile(r"(?:⟨U\+[0-9A-F]{4,6}⟩)+")
MAX_MARKS = 100


@register.filter
def marked(text: str) -> SafeString:
    """`visible`, with the characters that it spells out highlighted."""
    return mark_safe(_SPELT_OUT.sub(r"<mark>\g<0></mark>", escape(visible(text)), count=MAX_MARKS))


@register.filter
def may_decide(user: object) -> bool:
    return isinstance(user, User) and voters.may_decide(user)


@register.filter
def span(seconds: float) -> str:
    """A length of time, in the largest unit that it fills exactly."""
    size, unit = next(
        ((s, u) for s, u in ((3600, "hour"), (60, "minute")) if seconds % s == 0), (1, "second")
    )
    return f"{seconds / size:g} {unit}{'s' * (seconds != size)}"
