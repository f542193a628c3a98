"""OpenID Connect. An identity signs in only as the account that was made for it or that connected it.

A matching name or email address is never enough, and nothing that the provider says grants a role.
"""

from typing import Any

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialAccount, SocialApp, SocialLogin
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest
from django.shortcuts import redirect
from requests import RequestException

from accounts import actions
from accounts.models import User
from accounts.names import clean_name, folded
from custos.errors import Conflict, Forbidden, InvalidInput, RequestFailed
from custos_base.db import write

PROVIDER_ID = "sso"


def provider_name() -> str | None:
    """What the buttons call the provider; None where there is none."""
    return settings.CUSTOS_OIDC["name"] if settings.CUSTOS_OIDC["issuer"] else None


def identity_of(user: User) -> str | None:
    """Who the provider says that the user is, for an admin to check before giving a role."""
    account = SocialAccount.objects.filter(user=user).last()
    if account is None:
        return None
    claims = _claims(account)
    return _verified_email(claims) or f"subject {claims.get('sub')} (no verified email address)"


class Adapter(DefaultSocialAccountAdapter):
    def list_apps(self, request: HttpRequest, provider: Any = None, client_id: Any = None) -> list[SocialApp]:
        oidc = settings.CUSTOS_OIDC
        app = SocialApp(
            provider="openid_connect",
            provider_id=PROVIDER_ID,
            name=oidc["name"],
            client_id=oidc["client_id"],
            secret=oidc["secret"],
            settings={"server_url": oidc["issuer"], "oauth_pkce_enabled": True},
        )
        return [app] if oidc["issuer"] else []

    def is_open_for_signup(self, request: HttpRequest, sociallogin: SocialLogin) -> bool:
        return False

    def populate_user(self, request: HttpRequest, sociallogin: SocialLogin, data: Any) -> User:
        return sociallogin.user

    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        """Makes or connects the account here, so that the change and its record share a transaction."""
        identity = sociallogin.account
        try:
            _require_domain(_claims(identity))
            if sociallogin.state.get("process") == "connect" and isinstance(request.user, User):
                actions.connect_identity(request.user, identity, by=request.user.username)
                messages.success(request, f"You can now sign in with {provider_name()}.")
                raise ImmediateHttpResponse(redirect("accounts:account"))
            if sociallogin.state.get("process") != "login":
                raise Forbidden("Sign in first, then connect your account.")
            if not sociallogin.is_existing:
                sociallogin.user = _add_user_for(identity)
            if not sociallogin.user.is_active:
                raise Forbidden("This account is deactivated.")
        except RequestFailed as error:
            raise _refusal(request, str(error)) from None

    def on_authentication_error(
        self, request: HttpRequest, *args: Any, exception: Exception | None = None, **kwargs: Any
    ) -> None:
        if isinstance(exception, RequestException):
            raise exception  # An outage is not the user's failure: the view logs it, and says so.
        raise _refusal(request, f"Signing in with {provider_name()} was cancelled or did not succeed.")


def _refusal(request: HttpRequest, message: str) -> ImmediateHttpResponse:
    messages.error(request, message)
    page = "accounts:account" if request.user.is_authenticated else "account_login"
    return ImmediateHttpResponse(redirect(page))


def _add_user_for(identity: SocialAccount) -> User:
    claims = _claims(identity)
    email = _verified_email(claims)
    # People choose their own preferred_username, so a verified address makes the more honest name.
    name = _first_usable_name(email, claims.get("preferred_username"), claims.get("sub"), identity.uid[:12])
    with write():
        if User.objects.filter(folded_name=folded(name)).exists() or (
            email and User.objects.filter(email__iexact=email).exists()
        ):
            raise Conflict(
                "An account with your name or email address exists. If it is yours, sign in with its "
                f"password, then connect {provider_name()} on your account page."
            )
        user = actions.add_user(name, roles=(), email=email, by=name)
        actions.connect_identity(user, identity, by=name)
    return user


def _first_usable_name(*candidates: object) -> str:
    for candidate in candidates:
        try:
            return clean_name(str(candidate or ""), "A name")
        except InvalidInput:
            continue
    raise Forbidden("The provider gave no usable name.")


def _require_domain(claims: dict[str, Any]) -> None:
    domains = [d.lstrip("@") for d in settings.CUSTOS_OIDC["domains"].replace(",", " ").split()]
    if domains and _verified_email(claims).rpartition("@")[2].lower() not in domains:
        raise Forbidden("This installation does not accept your email address, or it is not verified.")


def _claims(identity: SocialAccount) -> dict[str, Any]:
    """Providers put claims in either place. An address and its `email_verified` come from the same one."""
    token, info = (identity.extra_data.get(part) or {} for part in ("id_token", "userinfo"))
    return info if _verified_email(info) or not _verified_email(token) else token


def _verified_email(claims: dict[str, Any]) -> str:
    return str(claims.get("email") or "") if claims.get("email_verified") in (True, "true") else ""
