"""What a message says. Of an agent's call it holds the tool's name, and for programs the call's id."""

import re
from typing import Any, NamedTuple

from django.conf import settings
from django.urls import reverse

from approvals.models import Approval
from approvals.notifications import outbox
from approvals.notifications.models import DECIDED, Delivery, Notice
from custos.evidence.records import timestamp
from custos.text import one_line

MOST_LISTED = 10
LONGEST_NAME = 120
# Mail and chat programs turn these into links and mentions, also in plain text.
_LIVE = re.compile(r"@|:(?=//)|(?<=www)\.", re.IGNORECASE)


class Item(NamedTuple):
    agent: str
    tool: str
    facts: str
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
        return Digest("This is a test. Held calls will be announced here.", [], 0, queue)
    calls = Approval.objects.filter(pk__in=outbox.to_tell(delivery).values("approval"))
    listed = list(calls.select_related("agent").order_by("-escalated", "expires_at")[:MOST_LISTED])
    if not listed:
        return None
    total = max(calls.count(), len(listed))
    headline = "A call is waiting for review" if total == 1 else f"{total:,} calls are waiting for review"
    if escalated := calls.filter(escalated=True).count():
        headline += " (escalated)" if escalated >= total else f" ({escalated:,} escalated)"
    return Digest(headline, list(map(_item, listed)), total - len(listed), queue)


def _item(call: Approval) -> Item:
    facts = [
        f"Rule {_inert(call.rule)}" if call.rule else "The policy's default",
        f"{call.risk} risk",
        f"for {_inert(call.group)}" * bool(call.group),
        f"escalated to {_inert(call.escalate_group) or 'every reviewer'}" * call.escalated,
        f"needs {call.quorum} approvals" * (call.quorum > 1),
        f"expires {call.expires_at.day} {call.expires_at:%b %H:%M} UTC",
    ]
    return Item(_inert(call.agent.name), _inert(call.tool), ", ".join(filter(None, facts)), _link(call))


def _link(call: Approval) -> str:
    return settings.CUSTOS_PUBLIC_URL + call.get_absolute_url()


def _inert(name: str) -> str:
    text = _LIVE.sub(r"[\g<0>]", one_line(name))
    return text if len(text) <= LONGEST_NAME else f"{text[:LONGEST_NAME]}…"


def for_slack(digest: Digest) -> dict[str, Any]:
    """Slack shows the blocks, where names are plain text. Other servers show `text`, where they are code."""

    def code(name: str) -> str:
        return "`" + _escaped(name).replace("`", "⟨U+0060⟩") + "`"

    def section(kind: str, text: str) -> dict[str, Any]:
        literal = {"emoji": False} if kind == "plain_text" else {"verbatim": True}
        return {"type": "section", "text": {"type": kind, "text": text, **literal}}

    lines, blocks = [f"Custos: {digest.headline}"], [section("mrkdwn", f"*Custos: {digest.headline}*")]
    for item in digest.items:
        link = f"<{item.link}|Review>"
        lines.append(f"{code(item.agent)} wants to run {code(item.tool)} {link}")
        blocks.append(section("plain_text", _escaped(f"{item.agent} wants to run {item.tool}\n{item.facts}")))
        blocks.append({"type": "context", "elements": [{"type": "mrkdwn", "text": link, "verbatim": True}]})
    if len(digest.items) != 1:
        lines.append(f"And {digest.more:,} more. " * bool(digest.more) + f"<{digest.link}|Open the queue>")
        blocks.append(section("mrkdwn", lines[-1]))
    return {"text": "\n".join(lines), "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def for_webhook(delivery: Delivery) -> dict[str, Any]:
    told = outbox.to_tell(delivery).select_related("approval__agent")
    notices = {(notice.approval_id, notice.reason): notice for notice in told}.values()
    decided = any(notice.reason == DECIDED for notice in notices)
    return {
        "type": "test" if delivery.is_test else "approvals.decided" if decided else "approvals.needed",
        "timestamp": timestamp(delivery.created_at.timestamp()),
        "data": {"calls": list(map(_described, notices))},
    }


def _described(notice: Notice) -> dict[str, Any]:
    call = notice.approval
    return {
        "event": notice.reason,
        "id": call.pk,
        "call_id": one_line(call.call_id),
        "url": _link(call),
        "status": call.current_status,
        "agent": call.agent.name,
        "tool": one_line(call.tool),
        "policy": one_line(call.policy),
        "rule": one_line(call.rule),
        "risk": call.risk,
        "group": one_line(call.escalate_group if notice.reason == "escalated" else call.group) or None,
        "quorum": call.quorum,
        "expires_at": timestamp(call.expires_at.timestamp()),
    }
