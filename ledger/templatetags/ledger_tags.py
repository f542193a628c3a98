from typing import Any

from django import template
from django.conf import settings

from ledger import archives, forwarding, health
from ledger.models import Job

register = template.Library()


@register.simple_tag
def ledger_alarm() -> dict[str, Any]:
    return {"problem": health.health().problem, "failed": health.failed_verification()}


@register.simple_tag
def ledger_archiving() -> dict[str, Any]:
    last = health.last_archiving() if settings.CUSTOS_ARCHIVE_DIR else None
    return {"notice": archives.notice(), "failed": last if last and last.state == Job.State.FAILED else None}


@register.simple_tag
def ledger_forwarding() -> forwarding.Lag | None:
    return forwarding.lag()


@register.filter
def utc(stamp: object) -> str:
    """A record's time or a job's, to the second."""
    return str(stamp)[:19].replace("T", " ")
