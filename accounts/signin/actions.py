"""Changes to how a user signs in."""

from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.conf import settings
from django.utils import timezone

from accounts.models import User
from accounts.permissions import Actor, change_event, require_role
from accounts.users.actions import locking_users, require_active
from custos.errors import Conflict
from ledger.recording import record


def queue_password_mail(user: User, *, by: Actor) -> None:
    """Have the worker mail the user a link for setting the password."""
    require_role(by, "admin")
    with locking_users(user):
        require_active(user)
        if not settings.CUSTOS_MAIL or not user.email:
            raise Conflict("Mail needs CUSTOS_SMTP_HOST, and an address for the user.")
        user.mail_due_at, user.mail_attempts = timezone.now(), 0
        user.save(update_fields=["mail_due_at", "mail_attempts"])
        record(change_event("user.password_mail", by=by, subject=user.username))


def remove_second_factor(user: User, *, by: Actor) -> None:
    """For a lost authenticator. Users remove their own through allauth."""
    require_role(by, "admin")
    with locking_users():
        if Authenticator.objects.filter(user=user).delete()[0]:
            record(change_event("user.second_factor_remove", by=by, subject=user.username))


def connect_identity(user: User, identity: SocialAccount, *, by: Actor) -> None:
    """Let an identity at the OpenID Connect provider sign in as `user`."""
    require_role(by, "admin", or_user=user.pk)
    with locking_users(user):
        require_active(user)
        if SocialAccount.objects.filter(provider=identity.provider, uid=identity.uid).exists():
            raise Conflict("This identity is already connected to an account.")
        identity.user = user
        identity.save()
        record(change_event("user.identity_connect", by=by, subject=user.username, identity=identity.uid))


def disconnect_identity(user: User, *, by: Actor) -> None:
    require_role(by, "admin", or_user=user.pk)
    with locking_users(user):
        if user.is_active and not user.has_usable_password():
            raise Conflict(f"{user} has no password, and would be left with no way to sign in.")
        if SocialAccount.objects.filter(user=user).delete()[0]:
            record(change_event("user.identity_disconnect", by=by, subject=user.username))
