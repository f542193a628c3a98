"""Changes to users and review groups."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from django.contrib.auth.hashers import make_password
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.utils import timezone

from accounts import links
from accounts.agents.actions import clean_policy
from accounts.models import ROLES, InstallationState, Link, ReviewGroup, User, UserToken
from accounts.names import clean_name, folded
from accounts.permissions import Actor, change_event, require_role
from accounts.personal.agents import follow_groups
from custos.errors import Conflict, InvalidInput, NotFound
from custos.text import one_line
from custos_base.db import write
from ledger.recording import record

MAX_EMAIL = 254


@contextmanager
def locking_users(user: User | None = None) -> Iterator[None]:
    """A transaction that no other change to users overlaps, with `user` read afresh.

    Two admins who remove each other at once would otherwise each see the other remain.
    """
    with write():
        InstallationState.objects.select_for_update().get_or_create(pk=1)
        if user:
            user.refresh_from_db()
        yield


def add_user(
    name: str,
    *,
    roles: Collection[str],
    groups: Collection[str] = (),
    email: str = "",
    password: str | None = None,
    by: Actor,
) -> User:
    """Groups that don't exist yet are made. Without `password`, the user needs a link to sign in."""
    require_role(by, "admin")
    hashed = make_password(password)  # Slow, so it is done before taking the lock.
    with locking_users():
        user = _create_user(name, roles, email, hashed)
        joined = _set_groups(user, groups, by)
        record(change_event("user.add", by=by, subject=user.username, roles=user.roles, groups=joined))
    return user


def add_own_account(
    name: str, *, roles: Collection[str], email: str = "", password: str | None = None
) -> User:
    """Add the account of a visitor who has proved their right to one, by a link or at the provider."""
    with locking_users():
        user = _create_user(name, roles, email, make_password(password))
        record(change_event("user.add", by=user, subject=user.username, roles=user.roles, groups=[]))
    return user


def add_first_admin(link: Link, name: str, password: str) -> User:
    with locking_users():
        if links.admin_exists():
            raise NotFound(links.NO_LONGER_VALID)
        links.use_up(link)
        return add_own_account(name, roles=ROLES, password=password)


def invite_user(
    name: str, *, roles: Collection[str], groups: Collection[str], email: str, by: Actor
) -> tuple[User, str]:
    """Add a user, and return them with a link for setting the password."""
    with write():
        user = add_user(name, roles=roles, groups=groups, email=email, by=by)
        return user, links.password_link(user, by=by)


def change_user(
    user: User,
    *,
    roles: Collection[str] | None = None,
    groups: Collection[str] | None = None,
    email: str | None = None,
    by: Actor,
) -> None:
    """Replace whichever of the three are given."""
    require_role(by, "admin")
    with locking_users(user):
        require_active(user)
        name = user.username
        if roles is not None and set(roles) != set(before := user.roles):
            if "admin" not in roles:
                _give_up_admin(user)
            _set_roles(user, roles)
            record(change_event("user.roles", by=by, subject=name, roles=user.roles, before=before))
        if groups is not None:
            before = sorted(group.name for group in user.review_groups.all())
            if (after := _set_groups(user, groups, by)) != before:
                record(change_event("user.groups", by=by, subject=name, groups=after, before=before))
                follow_groups([user], by=by)
        if email is not None and (email := _clean_email(email)) != user.email:
            if user.email:
                user.links.all().delete()  # One may lie in the old mailbox.
            user.email = email
            record(change_event("user.email", by=by, subject=name))
        user.save(update_fields=["email", *(f"is_{role}" for role in ROLES)])


def deactivate_user(user: User, *, by: Actor) -> None:
    """Take away everything: roles, groups, password, tokens, personal keys, links and browser sessions."""
    require_role(by, "admin")
    with locking_users(user):
        if not user.is_active:
            return
        _give_up_admin(user)
        record(change_event("user.deactivate", by=by, subject=user.username, before=user.roles))
        _set_roles(user, ())
        user.is_active, user.mail_due_at, user.from_claims = False, None, {}
        user.set_unusable_password()
        user.save()
        user.review_groups.clear()
        follow_groups([user], by=by)
        user.login_requests.all().delete()
        user.links.all().delete()
        user.tokens.filter(revoked_at=None).update(revoked_at=timezone.now())


def reactivate_user(user: User, *, by: Actor) -> None:
    require_role(by, "admin")
    with locking_users(user):
        if user.erased_at:
            raise Conflict(f"{user} has been erased, and can't be reactivated. Add a user with another name.")
        if not user.is_active:
            user.is_active = True
            user.save(update_fields=["is_active"])
            record(change_event("user.reactivate", by=by, subject=user.username))


def set_password(user: User, password: str, *, link: Link | None = None, by: Actor) -> None:
    """Ends the user's browser sessions and voids their links. A `link` is used up."""
    require_role(by, "admin", or_user=user.pk)
    hashed = make_password(password)
    with locking_users(user):
        require_active(user)
        if link:
            links.use_up(link)
        user.password = hashed
        user.save(update_fields=["password"])
        user.links.all().delete()
        record(change_event("user.password", by=by, subject=user.username, by_link=bool(link)))


def add_group(name: str, *, by: Actor) -> ReviewGroup:
    """The group of this name, made if need be."""
    require_role(by, "admin")
    with write():
        group, created = ReviewGroup.objects.get_or_create(name=clean_name(name, "A group's name"))
        if created:
            record(change_event("group.add", by=by, subject=group.name))
    return group


def delete_group(group: ReviewGroup, *, by: Actor) -> None:
    require_role(by, "admin")
    with locking_users():
        members = list(group.members.all())
        if ReviewGroup.objects.filter(pk=group.pk).delete()[0]:
            record(change_event("group.delete", by=by, subject=group.name, members=sorted(map(str, members))))
            follow_groups(members, by=by)


def set_group_policy(group: ReviewGroup, policy: str, *, by: Actor) -> None:
    """Set the policy of the members' personal keys, existing ones too. With "", the group gives none."""
    require_role(by, "admin")
    policy = policy and clean_policy(policy)
    with locking_users():
        rows = ReviewGroup.objects.filter(pk=group.pk)
        if (before := rows.values_list("policy", flat=True).first()) is None:
            raise NotFound(f"There is no group named {group}.")
        if policy != before:
            rows.update(policy=policy)
            detail = {"policy": policy or None, "before": before or None}
            record(change_event("group.policy", by=by, subject=group.name, **detail))
            follow_groups(group.members.all(), by=by)
    group.policy = policy


def _create_user(name: str, roles: Collection[str], email: str, hashed_password: str) -> User:
    user = User(
        username=clean_name(name, "A user's name"), email=_clean_email(email), password=hashed_password
    )
    _set_roles(user, roles)
    if taken := User.objects.filter(folded_name=folded(user.username)).first():
        raise Conflict(f"There is already a user named {taken}.")
    user.save()
    return user


def _set_roles(user: User, roles: Collection[str]) -> None:
    if not set(roles) <= set(ROLES):
        raise InvalidInput(f"The roles are {', '.join(ROLES)}.")
    for role in ROLES:
        setattr(user, f"is_{role}", role in roles)


def _set_groups(user: User, names: Collection[str], by: Actor) -> list[str]:
    groups = {add_group(name, by=by) for name in names}
    user.review_groups.set(groups)
    return sorted(group.name for group in groups)


def require_active(user: User) -> None:
    if not user.is_active:
        raise Conflict(f"{user} is deactivated.")


def is_last_admin(user: User) -> bool:
    return (
        user.is_admin and not User.objects.filter(is_admin=True, is_active=True).exclude(pk=user.pk).exists()
    )


def _give_up_admin(user: User) -> None:
    """Refuse to lose the last admin, and void the ways into other accounts that this one may have kept."""
    if is_last_admin(user):
        raise Conflict(f"{user} is the last admin. Make someone else an admin first.")
    Link.objects.filter(issued_by=user.username).delete()
    UserToken.objects.filter(issued_by=user.username, revoked_at=None).update(revoked_at=timezone.now())


def _clean_email(text: str) -> str:
    email = text.strip()
    try:
        if email:
            validate_email(email)
        if len(email) <= MAX_EMAIL and one_line(email) == email:
            return email
    except ValidationError:
        pass
    raise InvalidInput(f"{one_line(email[:MAX_EMAIL])} is not an email address.")
