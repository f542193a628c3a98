from typing import Any

from django import template

from ledger import health

register = template.Library()


@register.simple_tag
def ledger_alarm() -> dict[str, Any]:
    return {"problem": health.health().problem, "failed": health.failed_verification()}
