"""Who is asking, and whether they may: for pages, the API and sockets."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from django.conf import settings
from django.contrib.auth import get_user
from django.contrib.auth.decorators import user_passes_test
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest

from accounts.credentials import digest
from accounts.models import ROLES, User, UserToken
from accounts.permissions import require_scope
from accounts.signin.stores import SessionStore
from custos.errors import Unauthorized

API_ROOT = "/api/v1/"

View = TypeVar("View", bound=Callable[..., Any])


def role_required(*roles: str) -> Callable[[View], View]:
    """Admit users with any of `roles`. Visitors are sent to sign in; other users get 403."""
    if not roles or not set(roles) <= set(ROLES):
        raise ValueError(f"roles are {ROLES}")

    def admitted(user: Any) -> bool:
        if user.is_authenticated and not set(roles) & set(user.roles):
            raise PermissionDenied(f"This page needs the {' or '.join(roles)} role.")
        return user.is_authenticated

    return user_passes_test(admitted)


def signed_in(request: HttpRequest) -> User:
    """The user of a view that visitors can't reach."""
    return cast(User, request.user)


def user_for_token(request: HttpRequest) -> User:
    """Return the owner of the request's personal token, whose scopes must cover the request's address.

    The area is the first part of the path after /api/v1/, and the name is the route's `name` parameter.
    """
    area = request.path.removeprefix(API_ROOT).partition("/")[0]
    name = request.resolver_match.kwargs.get("name", "") if request.resolver_match else ""
    return user_for_bearer(request.headers.get("Authorization", ""), area, name)


def user_for_bearer(authorization: str, area: str, name: str = "") -> User:
    """Return the owner of the token in an Authorization header, with that token in `user.token`."""
    scheme, _, secret = authorization.strip().partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthorized("send a personal token as `Authorization: Bearer TOKEN`")
    tokens = UserToken.objects.live().filter(digest=digest(secret.strip()), user__is_active=True)
    token = tokens.select_related("user").first()
    if token is None:
        raise Unauthorized("this is not a personal token, or it has expired or been revoked")
    token.user.token = token
    if area != "apply":  # It spans several areas, and checks the token against each thing that it changes.
        require_scope(token.user, f"{area}/{name}")
    return token.user


def socket_user(scope: Mapping[str, Any]) -> User | None:
    """Who a socket's cookie signs in as of now: None after a logout, a new password or deactivation."""
    return user_for_cookie(scope.get("cookies", {}).get(settings.SESSION_COOKIE_NAME))


def user_for_cookie(key: str | None) -> User | None:
    request = HttpRequest()
    request.session = SessionStore(key)
    user = get_user(request)
    return user if isinstance(user, User) else None
