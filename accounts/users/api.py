"""The admin API for users, their tokens and review groups. `custos user` calls it too."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict

from accounts import actions, credentials, links
from accounts.api import MAX_SECONDS, Body, Number, endpoint
from accounts.lookups import user_named
from accounts.models import ReviewGroup, User, UserToken
from accounts.names import clean_name, folded
from accounts.permissions import Actor, require_role
from custos.errors import NotFound
from custos_base.db import write

Names = Annotated[list[str], Meta(max_length=1000)]


class UserInfo(Struct):
    name: str
    roles: list[str]
    groups: list[str]
    email: str
    state: Literal["active", "deactivated", "erased"]


class UserList(Struct):
    items: list[UserInfo]


class UserWithLink(UserInfo):
    #: Sets the password. It works once, within `link_days`.
    link: str
    link_days: int


class NewUser(Body):
    name: str
    roles: Names = []
    #: Those that don't exist yet are made.
    groups: Names = []
    email: str = ""


class UserChange(Body):
    """Each field that is given replaces the present value."""

    roles: Names | None = None
    groups: Names | None = None
    email: str | None = None
    active: bool | None = None


class NewLink(Body):
    remove_second_factor: bool = False


class TokenInfo(Struct):
    number: int
    name: str
    scopes: list[str]
    expires_at: datetime | None


class TokenList(Struct):
    items: list[TokenInfo]


class TokenWithSecret(TokenInfo):
    token: str


class NewToken(Body):
    name: str = "token"
    #: Seconds until it expires. Without it, it lasts as long as the token that makes it.
    lifetime: Annotated[int, Meta(ge=1, le=MAX_SECONDS)] | None = None
    scopes: Names = []


class WhichToken(Body):
    number: Number


class GroupInfo(Struct):
    name: str
    members: list[str]
    #: The policy of the members' personal keys.
    policy: str | None


class GroupList(Struct):
    items: list[GroupInfo]


class NewGroup(Body):
    name: str


class GroupChange(Body):
    #: The policy of the members' personal keys. With null, the group gives none.
    policy: str | UnsetType | None = UNSET


@endpoint("GET", "users")
def list_users(user: Actor) -> UserList:
    """List the users."""
    require_role(user, "admin")
    return UserList(list(map(_user, User.objects.order_by("folded_name").prefetch_related("review_groups"))))


@endpoint("POST", "users", status=201)
def add_user(user: Actor, body: NewUser) -> UserWithLink:
    """Invite a user. The link is shown only in this answer."""
    return _with_link(*actions.invite_user(**asdict(body), by=user))


@endpoint("POST", "users/<path:name>/link", status=201)
def make_link(user: Actor, name: str, body: NewLink) -> UserWithLink:
    """Make a new link for setting the password, which voids earlier ones."""
    person = _for_admin(user, name)
    with write():
        if body.remove_second_factor:
            actions.remove_second_factor(person, by=user)
        return _with_link(person, links.password_link(person, by=user))


@endpoint("POST", "users/<path:name>/erase")
def erase_user(user: Actor, name: str) -> UserInfo:
    """Deactivate a user for good, and erase their profile, address and comments. The name stays."""
    actions.erase_user(person := _for_admin(user, name), by=user)
    return _user(person)


@endpoint("GET", "users/<path:name>/tokens")
def list_tokens(user: Actor, name: str) -> TokenList:
    """List a user's working tokens."""
    return TokenList(list(map(_token, _for_self_too(user, name).tokens.live().order_by("pk"))))


@endpoint("POST", "users/<path:name>/tokens", status=201)
def issue_token(user: Actor, name: str, body: NewToken) -> TokenWithSecret:
    """Make a personal token, which is shown only in this answer."""
    person, lifetime = _for_self_too(user, name), timedelta(seconds=body.lifetime) if body.lifetime else None
    secret = actions.issue_user_token(person, name=body.name, lifetime=lifetime, scopes=body.scopes, by=user)
    return TokenWithSecret(
        **asdict(_token(person.tokens.get(digest=credentials.digest(secret)))), token=secret
    )


@endpoint("DELETE", "users/<path:name>/tokens")
def revoke_token(user: Actor, name: str, query: WhichToken) -> TokenInfo:
    """Revoke the token with this number."""
    if (token := _for_self_too(user, name).tokens.filter(pk=query.number).first()) is None:
        raise NotFound(f"This user has no token number {query.number}.")
    actions.revoke_user_token(token, by=user)
    return _token(token)


@endpoint("GET", "users/<path:name>")
def show_user(user: Actor, name: str) -> UserInfo:
    """Show one user."""
    return _user(_for_admin(user, name))


@endpoint("PATCH", "users/<path:name>")
def change_user(user: Actor, name: str, body: UserChange) -> UserInfo:
    """Change a user's roles, groups or address, or deactivate or reactivate them."""
    person = _for_admin(user, name)
    with write():
        if body.active:
            actions.reactivate_user(person, by=user)
        if (body.roles, body.groups, body.email) != (None, None, None):
            actions.change_user(person, roles=body.roles, groups=body.groups, email=body.email, by=user)
        if body.active is False:
            actions.deactivate_user(person, by=user)
    return _user(person)


@endpoint("GET", "groups")
def list_groups(user: Actor) -> GroupList:
    """List the review groups."""
    require_role(user, "admin")
    return GroupList(list(map(_group, ReviewGroup.objects.prefetch_related("members"))))


@endpoint("POST", "groups", status=201)
def add_group(user: Actor, body: NewGroup) -> GroupInfo:
    """Add a review group, unless it exists."""
    return _group(actions.add_group(body.name, by=user))


@endpoint("PATCH", "groups/<path:name>")
def change_group(user: Actor, name: str, body: GroupChange) -> GroupInfo:
    """Set the policy of the members' personal keys."""
    group = _group_for_admin(user, name)
    if body.policy is not UNSET:
        actions.set_group_policy(group, body.policy or "", by=user)
    return _group(group)


@endpoint("DELETE", "groups/<path:name>")
def delete_group(user: Actor, name: str) -> GroupInfo:
    """Delete a review group. The answer is the group as it was."""
    group = _group_for_admin(user, name)
    before = _group(group)
    actions.delete_group(group, by=user)
    return before


ENDPOINTS = [
    *(list_users, add_user, make_link, erase_user, list_tokens, issue_token, revoke_token),
    *(show_user, change_user, list_groups, add_group, change_group, delete_group),
]


def _for_admin(user: Actor, name: str) -> User:
    """Check the role before the look-up, so that nobody else learns which users there are."""
    require_role(user, "admin")
    return user_named(name)


def _group_for_admin(user: Actor, name: str) -> ReviewGroup:
    require_role(user, "admin")
    name = clean_name(name, "A group's name")
    if (group := ReviewGroup.objects.filter(name=name).first()) is None:
        raise NotFound(f"There is no group named {name}.")
    return group


def _for_self_too(user: Actor, name: str) -> User:
    return user if isinstance(user, User) and user.folded_name == folded(name) else _for_admin(user, name)


def _user(user: User) -> UserInfo:
    groups = [group.name for group in user.review_groups.all()]
    return UserInfo(user.username, user.roles, groups, user.email, user.state)


def _with_link(user: User, link: str) -> UserWithLink:
    return UserWithLink(**asdict(_user(user)), link=link, link_days=links.LIFETIME.days)


def _token(token: UserToken) -> TokenInfo:
    return TokenInfo(token.pk, token.name, token.scopes, token.expires_at)


def _group(group: ReviewGroup) -> GroupInfo:
    return GroupInfo(
        group.name, sorted(member.username for member in group.members.all()), group.policy or None
    )
