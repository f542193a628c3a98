"""What follows a sign-in, and the records of what users change through allauth's own pages.

allauth's signals come after its commit. The model's come inside the transaction.
"""

from typing import Any

from allauth.mfa.models import Authenticator
from django.contrib.auth import HASH_SESSION_KEY
from django.contrib.auth.signals import user_logged_in
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver
from django.http import HttpRequest

from accounts.models import User
from custos.evidence.records import admin_event
from custos_base import encryption, secret
from ledger.recording import record


@receiver(user_logged_in)
def keep_csrf_secret(request: HttpRequest, user: User, **_: Any) -> None:
    """Give the user the same CSRF secret at each sign-in, so that the pages in their other tabs still work.

    It replaces the random one that Django has just drawn, and changes with the password.
    """
    request.META["CSRF_COOKIE"] = encryption.blind_until_rotation(f"csrf {user.pk} {user.password}".encode())


@receiver(user_logged_in)
def use_current_secret(request: HttpRequest, user: User, **_: Any) -> None:
    """Django has hashed the password before anything in this process need have noticed a rotation."""
    secret.current()
    request.session[HASH_SESSION_KEY] = user.get_session_auth_hash()


@receiver(post_save, sender=Authenticator)
def authenticator_added(instance: Authenticator, created: bool, **_: Any) -> None:
    if created:
        totp = instance.type == Authenticator.Type.TOTP
        _record("user.second_factor_add" if totp else "user.recovery_codes", instance)


@receiver(post_delete, sender=Authenticator)
def authenticator_removed(instance: Authenticator, origin: Any, **_: Any) -> None:
    # An admin's removal starts from a queryset, and records itself.
    if origin is instance and instance.type == Authenticator.Type.TOTP:
        _record("user.second_factor_remove", instance)


def _record(action: str, authenticator: Authenticator) -> None:
    name = authenticator.user.username
    record(admin_event(action, by=name, subject=name))
