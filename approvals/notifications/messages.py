"""What a message says. Of a call it holds the tool's name, the id for programs, and what a rule shows."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from django.conf import settings
from django.urls import reverse

from approvals import payloads
from approvals.models import Approval
from approvals.notifications import outbox
from approvals.notifications.models import DECIDED, Delivery, Destination, Notice
from approvals.preview import Preview, Shown
from custos.errors import Conflict
from custos.evidence.records import timestamp
from custos.text import one_line

MOST_LISTED = 10
LONGEST_NAME = 120
LONGEST_SECTION = 3000  # Slack's limit
TEST = "This is a test. Held calls will be announced here."
# Mail and chat programs turn these into links and mentions, also in plain text.
_LIVE = re.compile(r"@|:(?=//)|(?<=www)\.", re.IGNORECASE)


class Item(NamedTuple):
    agent: str
    tool: str
    facts: str
    values: list[str]
    link: str


class Digest(NamedTuple):
    """A message for people."""

    headline: str
    items: list[Item]
    more: int
    link: str


def digest(delivery: Delivery) -> Digest | None:
    """None if there is nothing left to tell."""
    queue = settings.CUSTOS_PUBLIC_URL + reverse("approvals:queue")
    if delivery.is_test:
        return Digest(TEST, [], 0, queue)
    calls = Approval.objects.filter(pk__in=outbox.to_tell(delivery).values("approval"))
    listed = list(calls.select_related("agent").order_by("-escalated", "expires_at")[:MOST_LISTED])
    if not listed:
        return None
    total = max(calls.count(), len(listed))
    headline = "A call is waiting for review" if total == 1 else f"{total:,} calls are waiting for review"
    if escalated := calls.filter(escalated=True).count():
        headline += " (escalated)" if escalated >= total else f" ({escalated:,} escalated)"
    items = [_item(call, delivery.destination) for call in listed]
    return Digest(headline, items, total - len(listed), queue)


def _item(call: Approval, destination: Destination) -> Item:
    values = list(map(inert, _shown(call, destination).lines))
    return Item(inert(call.agent.name), inert(call.tool), facts_of(call, inert), values, link_to(call))


def preview_for(call: Approval, destination: Destination) -> Preview | None:
    """Return the call's card, if it waits for the destination's readers and is still as it was read."""
    with suppress(Conflict):
        if destination.calls.waiting().filter(pk=call.pk).exists():
            return payloads.preview(call)
    return None


def _shown(call: Approval, destination: Destination) -> Shown:
    preview = preview_for(call, destination)
    return preview.shown if preview else Shown()


def facts_of(call: Approval, safe: Callable[[str], str]) -> str:
    """Return the terms of a hold in one line, with each name passed through `safe`."""
    facts = [
        f"Rule {safe(call.rule)}" if call.rule else "The policy's default",
        f"{call.risk} risk",
        f"for {safe(call.group)}" * bool(call.group),
        f"escalated to {safe(call.escalate_group) or 'every reviewer'}" * call.escalated,
        f"needs {call.quorum} approvals" * (call.quorum > 1),
        f"expires {call.expires_at.day} {call.expires_at:%b %H:%M} UTC",
    ]
    return ", ".join(filter(None, facts))


def link_to(call: Approval) -> str:
    return settings.CUSTOS_PUBLIC_URL + call.get_absolute_url()


def inert(name: str, longest: int = LONGEST_NAME) -> str:
    """Return text on one line and cut short, with nothing in it that a program would make a link."""
    text = _LIVE.sub(r"[\g<0>]", one_line(name))
    return text if len(text) <= longest else f"{text[:longest]}…"


def for_slack(digest: Digest) -> dict[str, Any]:
    """Slack shows the blocks, where names are plain text. Other servers show `text`, where they are code."""

    def code(name: str) -> str:
        return "`" + escaped(name).replace("`", "⟨U+0060⟩") + "`"

    def section(kind: str, text: str) -> dict[str, Any]:
        literal = {"emoji": False} if kind == "plain_text" else {"verbatim": True}
        return {"type": "section", "text": {"type": kind, "text": text, **literal}}

    lines, blocks = [f"Custos: {digest.headline}"], [section("mrkdwn", f"*Custos: {digest.headline}*")]
    for item in digest.items:
        link = f"<{item.link}|Review>"
        lines.append(f"{code(item.agent)} wants to run {code(item.tool)} {link}")
        lines += map(code, item.values)
        blocks.append(section("plain_text", escaped(f"{item.agent} wants to run {item.tool}\n{item.facts}")))
        if item.values:
            text = escaped("\n".join(item.values))
            fitted = text if len(text) <= LONGEST_SECTION else f"{text[: LONGEST_SECTION - 1]}…"
            blocks.append(section("plain_text", fitted))
        blocks.append({"type": "context", "elements": [{"type": "mrkdwn", "text": link, "verbatim": True}]})
    if len(digest.items) != 1:
        lines.append(f"And {digest.more:,} more. " * bool(digest.more) + f"<{digest.link}|Open the queue>")
        blocks.append(section("mrkdwn", lines[-1]))
    return {"text": "\n".join(lines), "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


def escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def for_webhook(delivery: Delivery) -> dict[str, Any]:
    told = outbox.to_tell(delivery).select_related("approval__agent")
    notices = {(notice.approval_id, notice.reason): notice for notice in told}.values()
    decided = any(notice.reason == DECIDED for notice in notices)
    return {
        "type": "test" if delivery.is_test else "approvals.decided" if decided else "approvals.needed",
        "timestamp": timestamp(delivery.created_at.timestamp()),
        "data": {"calls": [_described(notice, delivery.destination) for notice in notices]},
    }


def _described(notice: Notice, destination: Destination) -> dict[str, Any]:
    call = notice.approval
    shown = _shown(call, destination)
    return {
        "event": notice.reason,
        "id": call.pk,
        "call_id": one_line(call.call_id),
        "url": link_to(call),
        "status": call.current_status,
        "agent": call.agent.name,
        "tool": one_line(call.tool),
        "policy": one_line(call.policy),
        "rule": one_line(call.rule),
        "risk": call.risk,
        "group": one_line(call.escalate_group if notice.reason == "escalated" else call.group) or None,
        "quorum": call.quorum,
        "expires_at": timestamp(call.expires_at.timestamp()),
        "shown": {name: msgspec.Raw(text) for name, text in shown.values.items()},
        "too_long": shown.too_long,
    }
