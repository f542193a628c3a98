"""How the overview spells its numbers."""

from django import template

from custos_site.overview import charts

register = template.Library()


@register.filter
def duration(seconds: float | None) -> str:
    return "–" if seconds is None else charts.duration(seconds)


@register.filter
def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return "–"
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.01), 0.99):.0%}"


@register.filter
def compact(number: int) -> str:
    size, unit = next((each for each in ((10**6, "M"), (1000, "k")) if number >= each[0]), (1, ""))
    return f"{number / size:g}{unit}"
