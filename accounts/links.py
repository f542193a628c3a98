"""One-time links: for the first admin, for setting a password, and for signing in to the demo."""

from datetime import timedelta

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from accounts.credentials import digest, new_secret
from accounts.models import Link, User
from accounts.permissions import Actor, change_event, require_role
from custos.errors import Conflict, NotFound
from custos.evidence.records import COMMAND_LINE
from custos_base.db import write
from ledger.recording import record

LIFETIME = timedelta(days=3)
RESET_LIFETIME = timedelta(hours=1)
NO_LONGER_VALID = "This link has been used, has expired or has been replaced by a newer one."


def first_admin_link() -> str | None:
    """A link whose visitor becomes the first admin; None once there is one."""
    if admin_exists():
        return None
    with write():
        return _issue(Link.Purpose.FIRST_ADMIN, None, LIFETIME)


def password_link(user: User, *, by: Actor) -> str:
    """An invitation or a reset, which voids earlier ones. The present password works until it is used."""
    require_role(by, "admin")
    return _issue_for(user, Link.Purpose.PASSWORD, by)


def mailed_link(user: User) -> str:
    """Anyone can ask for this one, so it voids no other. It is on the ledger from when it was asked for."""
    return _issue(Link.Purpose.PASSWORD, user, RESET_LIFETIME if user.has_usable_password() else LIFETIME)


def login_link(user: User) -> str:
    return _issue_for(user, Link.Purpose.LOGIN, COMMAND_LINE)


def find(secret: str) -> Link:
    """The link with this secret, if it can still be used."""
    link = _unexpired().filter(digest=digest(secret)).select_related("user").first()
    if link is None or not (link.user.is_active if link.user else not admin_exists()):
        raise NotFound(NO_LONGER_VALID)
    return link


def use_up(link: Link) -> None:
    """Use a link up. Of two requests that found it, only one deletes the row."""
    if not _unexpired().filter(pk=link.pk).delete()[0]:
        raise NotFound(NO_LONGER_VALID)


def admin_exists() -> bool:
    return User.objects.filter(is_admin=True).exists()


def _unexpired() -> QuerySet[Link]:
    return Link.objects.filter(expires_at__gt=timezone.now())


def _issue_for(user: User, purpose: str, by: Actor) -> str:
    if not user.is_active:
        raise Conflict(f"{user} is deactivated.")
    with write():
        user.links.filter(purpose=purpose).delete()
        record(change_event(f"user.{purpose}_link", by=by, subject=user.username))
        return _issue(purpose, user, LIFETIME, str(by))


def _issue(purpose: str, user: User | None, lifetime: timedelta, by: str = "") -> str:
    secret = new_secret()
    Link.objects.create(
        digest=digest(secret), purpose=purpose, user=user, issued_by=by, expires_at=timezone.now() + lifetime
    )
    return f"{settings.CUSTOS_PUBLIC_URL}/welcome/{secret}/"
