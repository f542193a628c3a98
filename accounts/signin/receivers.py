"""Puts on the ledger what users change through allauth's own pages.

allauth's signals come after its commit. The model's come inside the transaction.
"""

from typing import Any

from allauth.mfa.models import Authenticator
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver

from custos.evidence.records import admin_event
from ledger.recording import record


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
