"""Sending a message by mail or to a URL."""

import asyncio
import base64
import hmac
import smtplib
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from urllib.parse import urlsplit

import httpx
import msgspec
from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.smtp import EmailBackend
from django.core.mail.message import sanitize_address
from django.template.loader import render_to_string

from approvals.notifications import messages
from approvals.notifications.failures import DEADLINE_SECONDS, cause_of, seconds_until
from approvals.notifications.models import Delivery, DeliveryStatus, Kind
from approvals.notifications.outbox import Attempt, mail_address
from approvals.notifications.slack import posting

NO_MAIL_SERVER = "no mail server is set (CUSTOS_SMTP_HOST)"

_trust = cache(ssl.create_default_context)


def prepare(delivery: Delivery) -> Callable[[], Attempt]:
    """Write the message. What is returned sends it, and needs no database."""
    destination = delivery.destination
    if destination.kind == Kind.SLACK_APP:
        return posting.prepare(delivery)
    if destination.kind == Kind.WEBHOOK:
        body = msgspec.json.encode(messages.for_webhook(delivery))
        return partial(_post, destination.address, body, _signed(delivery, body))
    if (digest := messages.digest(delivery)) is None:
        return partial(Attempt, DeliveryStatus.SKIPPED, "no longer waiting for review")
    if destination.kind == Kind.SLACK:
        return partial(_post, destination.address, msgspec.json.encode(messages.for_slack(digest)), {})
    to = mail_address(destination.assignee) if destination.assignee else destination.address
    if not to:
        return partial(Attempt, DeliveryStatus.SKIPPED, "the account is deactivated or has no address")
    text = render_to_string("notifications/mail.txt", {"digest": digest, "destination": destination})
    headers = {
        "Message-ID": f"<{delivery.message_id}@{urlsplit(settings.CUSTOS_PUBLIC_URL).hostname}>",
        "Auto-Submitted": "auto-generated",
    }
    return partial(
        _mail, EmailMessage(f"Custos: {digest.headline}", text, to=to.split(", "), headers=headers)
    )


def failure(error: BaseException) -> Attempt:
    return Attempt(DeliveryStatus.FAILED, cause_of(error))


def _signed(delivery: Delivery, body: bytes) -> dict[str, str]:
    """The headers of Standard Webhooks."""
    name, now = f"msg_{delivery.message_id}", str(int(time.time()))
    mac = hmac.digest(delivery.destination.secret, f"{name}.{now}.".encode() + body, "sha256")
    signature = f"v1,{base64.b64encode(mac).decode()}"
    return {"webhook-id": name, "webhook-timestamp": now, "webhook-signature": signature}


def _post(url: str, body: bytes, headers: dict[str, str]) -> Attempt:
    async def answer() -> httpx.Response:
        ours = {"Content-Type": "application/json", "User-Agent": "Custos"}
        async with (
            httpx.AsyncClient(verify=_trust(), timeout=None, follow_redirects=False, headers=ours) as client,
            asyncio.timeout(DEADLINE_SECONDS),
            client.stream("POST", url, content=body, headers=headers) as unread,
        ):
            return unread

    response = asyncio.run(answer())
    code = response.status_code
    if code == 410:
        return Attempt(
            DeliveryStatus.FAILED, "HTTP 410: the receiver is gone, so the destination is paused", gone=True
        )
    if 300 <= code < 400:
        return Attempt(DeliveryStatus.FAILED, f"HTTP {code}: redirects are not followed")
    if 200 <= code < 300:
        return Attempt(DeliveryStatus.SENT, f"HTTP {code}")
    return Attempt(
        DeliveryStatus.FAILED, f"HTTP {code}", seconds_until(response.headers.get("Retry-After", ""))
    )


def _mail(mail: EmailMessage) -> Attempt:
    if not settings.CUSTOS_MAIL:
        return Attempt(DeliveryStatus.FAILED, NO_MAIL_SERVER)
    sender, *to = (sanitize_address(address, "utf-8") for address in (mail.from_email, *mail.to))
    content = mail.message().as_bytes(linesep="\r\n")  # type: ignore[call-arg]
    backend = EmailBackend()
    try:
        backend.open()
        assert isinstance(backend.connection, smtplib.SMTP)
        # Django's own sending does not say when only some of the addresses were refused.
        refused = backend.connection.sendmail(sender, to, content)
    finally:
        with suppress(OSError):
            backend.close()
    if not refused:
        return Attempt(DeliveryStatus.SENT, "the mail server accepted it")
    # The log is not encrypted, so it names addresses by their place in the list.
    places = ", ".join(str(place) for place, address in enumerate(to, 1) if address in refused)
    return Attempt(
        DeliveryStatus.PARTIAL,
        f"the mail server refused {len(refused)} of {len(to)} addresses (no. {places})",
    )
