from typing import Any

from django import template

from ledger import health

register = template.Library()


@register.simple_tag
def ledger_alarm() -> dict[str, Any]:
    return {"problem": health.health().problem, "failed": health.failed_verification()}


@register.filter
def utc(stamp: object) -> str:
    """A record's time or a job's, to the second."""
    return str(stamp)[:19].replace("T", " ")
