"""OpenID Connect. An identity signs in as the account that was made for it, connected it, or invited it.

A matching name or email address never opens an account that is already in use.
"""

import logging
import re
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
from accounts.signin import claim_mappings
from accounts.signin.claims import Claims
from accounts.users.actions import add_own_account, locking_users
from accounts.users.erasing import is_barred
from custos.errors import Conflict, Forbidden, InvalidInput, RequestFailed

logger = logging.getLogger("custos.accounts")

PROVIDER_ID = "sso"
BAD_SECRET = "CUSTOS_OIDC_CLIENT_SECRET has expired or is wrong, or CUSTOS_OIDC_CLIENT_ID is wrong."
#: By the provider's error code, or by the name of PyJWT's exception.
ADVICE = {
    "invalid_client": BAD_SECRET,
    "unauthorized_client": BAD_SECRET,
    "InvalidIssuerError": "Its issuer is not CUSTOS_OIDC_ISSUER. For Entra ID, give your tenant's.",
    "InvalidAudienceError": "It is for another client than CUSTOS_OIDC_CLIENT_ID.",
    "ExpiredSignatureError": "Check this machine's clock.",
    "ImmatureSignatureError": "Check this machine's clock.",
}


def provider_name() -> str | None:
    """What the buttons call the provider; None where there is none."""
    return settings.CUSTOS_OIDC["name"] if settings.CUSTOS_OIDC["issuer"] else None


def identity_of(user: User) -> str | None:
    """Who the provider says that the user is, for an admin to check before giving a role."""
    account = SocialAccount.objects.filter(user=user).last()
    if account is None:
        return None
    claims = Claims(account.extra_data)
    return claims.email or f"subject {claims.first('sub')} (no verified email address)"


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
        identity, claims = sociallogin.account, Claims(sociallogin.account.extra_data)
        try:
            _require_domain(claims)
            if sociallogin.state.get("process") == "connect" and isinstance(request.user, User):
                actions.connect_identity(request.user, identity, by=request.user)
                messages.success(request, f"You can now sign in with {provider_name()}.")
                raise ImmediateHttpResponse(redirect("accounts:account"))
            if sociallogin.state.get("process") != "login":
                raise Forbidden("Sign in first, then connect your account.")
            if not sociallogin.is_existing:
                sociallogin.user = _account_for(identity, claims)
            if not sociallogin.user.is_active:
                raise Forbidden("This account is deactivated.")
            claim_mappings.apply(sociallogin.user, claims)
        except RequestFailed as error:
            raise _refusal(request, str(error)) from None

    def on_authentication_error(
        self, request: HttpRequest, *args: Any, exception: Exception | None = None, **kwargs: Any
    ) -> None:
        if isinstance(exception, RequestException):
            raise exception  # An outage is not the user's failure: the view logs it, and says so.
        if cause := _cause(request, exception):
            logger.error("single sign-on failed: %s", cause)
            raise _refusal(
                request, f"Signing in with {provider_name()} did not succeed. The server’s log says why."
            )
        raise _refusal(request, f"Signing in with {provider_name()} was cancelled or did not succeed.")


def _refusal(request: HttpRequest, message: str) -> ImmediateHttpResponse:
    messages.error(request, message)
    page = "accounts:account" if request.user.is_authenticated else "account_login"
    return ImmediateHttpResponse(redirect(page))


def _cause(request: HttpRequest, error: Exception | None) -> str | None:
    """Say what an admin must fix. Of the provider's words only error codes are kept, never free text."""
    if error is None:
        code = request.GET.get("error", "")
        known = code != "access_denied" and re.fullmatch(r"[a-z_]{1,40}", code)
        return f"the provider answered {code}" if known else None
    if error.__cause__:
        kind = type(error.__cause__).__name__
        return f"the ID token was refused ({kind}). {ADVICE.get(kind, '')}"
    codes = re.findall(r'(?<="error":")\w{1,40}|(?<="error": ")\w{1,40}|AADSTS\d{1,9}', str(error))
    advice = ADVICE.get(codes[0], "") if codes else ""
    return f"the provider gave no token ({', '.join(codes[:2]) or type(error).__name__}). {advice}"


def _account_for(identity: SocialAccount, claims: Claims) -> User:
    """Connect a new identity to the account that invited its address, or else to a new account."""
    email = claims.email
    # People choose their own preferred_username, so a verified address makes the more honest name.
    name = _first_usable_name(
        email, claims.first("preferred_username"), claims.first("sub"), identity.uid[:12]
    )
    with locking_users():
        same_address = list(User.objects.filter(email__iexact=email)) if email else []
        if len(same_address) == 1 and _is_invited(same_address[0], email):
            user = same_address[0]
            user.links.all().delete()
            User.objects.filter(pk=user.pk).update(mail_due_at=None)
        elif is_barred(identity):
            raise Forbidden("Your account has been erased. An admin can invite you under a new name.")
        elif same_address or User.objects.filter(folded_name=folded(name)).exists():
            raise Conflict(
                "An account with your name or email address exists. If it is yours, sign in with its "
                f"password, then connect {provider_name()} on your account page."
            )
        else:
            user = add_own_account(name, roles=(), email=email)
        actions.connect_identity(user, identity, by=user)
    return user


def _is_invited(user: User, email: str) -> bool:
    """Whether an admin made this account for the address, and nobody has ever used it."""
    # The database's idea of case would take a dotless ı for an i.
    same = user.email.encode().lower() == email.encode().lower()
    used = user.last_login or user.has_usable_password() or SocialAccount.objects.filter(user=user).exists()
    return same and user.is_active and not used


def _first_usable_name(*candidates: object) -> str:
    for candidate in candidates:
        try:
            return clean_name(str(candidate or ""), "A name")
        except InvalidInput:
            continue
    raise Forbidden("The provider gave no usable name.")


def _require_domain(claims: Claims) -> None:
    allowed = {d.lstrip("@") for d in settings.CUSTOS_OIDC["domains"].replace(",", " ").split()}
    if not allowed:
        return
    if not claims.email:
        logger.warning(
            "single sign-on refused: CUSTOS_OIDC_DOMAINS needs a verified address, and the provider sent "
            "neither email_verified (with hd, from Google) nor xms_edov (an optional claim at Entra ID)"
        )
    if not claims.email or not claims.domains <= allowed:
        raise Forbidden("This installation does not accept your email address, or it is not verified.")
