"""The filters that pages and `custos report` share, as people type them."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

from custos.call import DECISIONS
from custos.errors import InvalidInput

LABELS = {
    "since": "From (UTC)",
    "until": "Until (UTC)",
    "agent": "Agent",
    "user": "User",
    "tool": "Tool",
    "decision": "Decision",
    "type": "Type",
    "rule": "Rule",
    "policy": "Policy",
    "reviewer": "Reviewer",
    "session": "Session",
    "trace_id": "Trace",
    "call_id": "Call",
}
CHOICES = {
    "decision": DECISIONS,
    "type": ("decision", "approval", "outcome", "taint", "admin", "attestation"),
}
TIME_HELP = {
    "since": "a date or time in ISO 8601, in UTC unless it says otherwise",
    "until": "likewise; a date includes that whole day",
}
TIMES = tuple(TIME_HELP)
#: Asks for the decisions that no rule made.
DEFAULT_RULE = "(default)"
LONGEST = 1024


def parse(given: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords for `queries.scan`. A filter that is absent or empty is left out."""
    filters: dict[str, Any] = {
        name: _value(name, given[name]) for name in LABELS if (given.get(name) or "").strip()
    }
    if "since" in filters and "until" in filters and filters["since"] >= filters["until"]:
        raise InvalidInput("The period is empty: its end must come after its start.")
    return filters


def period(given: Mapping[str, Any]) -> dict[str, Any]:
    return parse({name: given.get(name) for name in TIMES})


def number(given: Mapping[str, Any], name: str) -> int | None:
    if not (text := given.get(name, "").strip()):
        return None
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise InvalidInput(f"`{name}` must be a whole number.")
    return int(text)


def spell(filters: Mapping[str, Any]) -> dict[str, str]:
    """Parsed filters as text that `parse` reads back, and that a browser's date field accepts."""
    return {name: _spelling(value) for name, value in filters.items()}


def _spelling(value: str | datetime) -> str:
    if isinstance(value, str):
        return value or DEFAULT_RULE
    return value.replace(tzinfo=None).isoformat(timespec="milliseconds").removesuffix(".000")


def _value(name: str, text: str) -> str | datetime:
    if len(text) > LONGEST or any("\ud800" <= character <= "\udfff" for character in text):
        raise InvalidInput(f"The {name} filter must be UTF-8 text of at most {LONGEST:,} characters.")
    # An agent may put spaces round these two; round the others they come from pasting.
    text = text if name in ("tool", "session") else text.strip()
    if name in TIMES:
        return _moment(text, end=name == "until")
    if name in CHOICES and text not in CHOICES[name]:
        raise InvalidInput(f"The {name} must be one of {', '.join(CHOICES[name])}.")
    return "" if (name, text) == ("rule", DEFAULT_RULE) else text


def _moment(text: str, *, end: bool) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
        moment += timedelta(days=end and _is_date(text))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InvalidInput(f"{text!r} is not a time: write 2027-01-31, or 2027-01-31T14:30 in UTC.") from None


def _is_date(text: str) -> bool:
    """A period that ends on a date includes that day."""
    try:
        return bool(date.fromisoformat(text))
    except ValueError:
        return False
