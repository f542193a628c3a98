"""Erasing a person. Their account stays, with nothing but its name, so that nobody else can take that."""

from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.dispatch import Signal
from django.utils import timezone

from accounts.credentials import digest
from accounts.models import User
from accounts.permissions import Actor, change_event, require_role
from accounts.signin import known_places
from accounts.users.actions import deactivate_user, locking_users
from custos.errors import Conflict
from ledger.recording import record

#: Sent with a deactivated `user`, outside any transaction, for the apps above this one to erase their part.
erasing = Signal()


def erase_user(user: User, *, by: Actor) -> None:
    """Deactivate a user and erase what is theirs. It is recorded last, so after a failure it is repeated."""
    require_role(by, "admin")
    deactivate_user(user, by=by)
    if user.erased_at:
        return
    erasing.send(User, user=user)
    with locking_users(user):
        if user.is_active:
            raise Conflict(f"{user} was reactivated meanwhile. Erase them again.")
        if user.erased_at:
            return
        identities = SocialAccount.objects.filter(user=user)
        user.barred_identities = " ".join(digest(each.uid) for each in identities)
        user.erased_at = user.date_joined = timezone.now()
        user.email, user.last_login, user.mail_attempts = "", None, 0
        user.save()
        identities.delete()
        EmailAddress.objects.filter(user=user).delete()
        Authenticator.objects.filter(user=user).delete()
        user.tokens.all().delete()
        known_places.forget(user)
        record(change_event("user.erase", by=by, subject=user.username))


def is_barred(identity: SocialAccount) -> bool:
    """Say whether an identity was an erased person's. Being erased must not undo being deactivated."""
    return User.objects.filter(barred_identities__contains=digest(identity.uid)).exists()
