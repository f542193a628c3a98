"""The worker's share: mailing password links, and deleting what has expired."""

import logging
from datetime import timedelta

from django.conf import settings
from django.core.mail import send_mail
from django.template.loader import render_to_string
from django.utils import timezone

from accounts import links
from accounts.models import CacheEntry, Link, LoginRequest, User
from accounts.repeated_forms import forget_old_forms
from accounts.signin.stores import SessionStore
from custos_base.db import write
from custos_base.sweeps import sweep

logger = logging.getLogger("custos.accounts")

RETRY_AFTER = timedelta(minutes=2)
MAX_ATTEMPTS = 5


@sweep(every=2)
def mail_password_links() -> None:
    """From the worker, so that a page's speed tells nobody whether an account exists."""
    if not settings.CUSTOS_MAIL:
        return
    for user in User.objects.filter(mail_due_at__lte=timezone.now()).order_by("mail_due_at")[:20]:
        attempt = user.mail_attempts + 1
        retry_at = timezone.now() + RETRY_AFTER if attempt < MAX_ATTEMPTS else None
        with write():
            # Another worker may have read the same row, or an admin changed the address since.
            due = User.objects.filter(pk=user.pk, mail_due_at=user.mail_due_at, email=user.email)
            if not due.update(mail_due_at=retry_at, mail_attempts=attempt):
                continue
            link = links.mailed_link(user)
        if _send(user, link):
            with write():
                User.objects.filter(pk=user.pk, mail_due_at=retry_at).update(mail_due_at=None)


def _send(user: User, link: str) -> bool:
    invited = not user.has_usable_password()
    body = render_to_string("accounts/password_mail.txt", {"user": user, "link": link, "invited": invited})
    try:
        send_mail(
            "Your Custos account" if invited else "Reset your Custos password", body, None, [user.email]
        )
    except (OSError, ValueError):
        logger.exception("a password link could not be mailed")
        return False
    return True


@sweep(every=300)
def delete_expired() -> None:
    now = timezone.now()
    with write():
        Link.objects.filter(expires_at__lt=now).delete()
        LoginRequest.objects.filter(expires_at__lt=now).delete()
        SessionStore.clear_expired()
        forget_old_forms()
        CacheEntry.objects.filter(expires__lt=now).delete()
