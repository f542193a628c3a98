"""Passwords and second factors."""

import base64
import math
from ipaddress import ip_address
from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.mfa.adapter import DefaultMFAAdapter
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from accounts import actions
from accounts.models import User
from accounts.signin import known_places
from accounts.signin.throttle import Attempt
from custos_base import encryption


class AccountAdapter(DefaultAccountAdapter):
    error_messages = {
        **DefaultAccountAdapter.error_messages,
        "username_password_mismatch": "The name or the password is not right.",
        "too_many_login_attempts": "Too many failed attempts. Try again in a few minutes.",
        "no_turn": "There have been many wrong passwords. Try again in %s, or from a browser that you have "
        "signed in with before.",
    }

    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def set_password(self, user: User, password: str) -> None:
        actions.set_password(user, password, by=user)

    def get_password_change_redirect_url(self, request: HttpRequest) -> str:
        return reverse("accounts:account")

    def pre_authenticate(self, request: HttpRequest, **credentials: Any) -> None:
        """allauth would lock the name here. `authenticate` slows guesses instead."""

    def authenticate(self, request: HttpRequest, **credentials: Any) -> Any:
        attempt = Attempt(request, credentials.get("username", ""), client_address(request))
        if seconds := attempt.wait_for_turn():
            minutes = math.ceil(seconds / 60)
            raise self.validation_error("no_turn", f"{minutes} minutes" if minutes > 1 else "a minute")
        if user := super().authenticate(request, **credentials):
            attempt.succeeded()
        return user

    def post_login(self, request: HttpRequest, user: User, **options: Any) -> HttpResponse:
        """After the second factor, if there is one."""
        response = super().post_login(request, user, **options)
        known_places.remember(request, response, user, client_address(request))
        return response

    def get_client_ip(self, request: HttpRequest) -> str:
        """Whose limits apply. A user's browsers have their own, as strangers may share their address."""
        return f"user-{user}" if (user := known_places.last_user(request)) else client_address(request)

    def is_safe_url(self, url: str) -> bool:
        return url.startswith("/") and url_has_allowed_host_and_scheme(url, allowed_hosts=None)

    def add_message(
        self, request: HttpRequest, level: int, message_template: Any = None, *a: Any, **k: Any
    ) -> None:
        if message_template != "account/messages/logged_in.txt":  # The next page says so well enough.
            super().add_message(request, level, message_template, *a, **k)


def client_address(request: HttpRequest) -> str:
    """The address that the outermost trusted proxy saw. Entries left of it are the client's own words."""
    hops = [*request.headers.get("X-Forwarded-For", "").split(","), request.META.get("REMOTE_ADDR", "")]
    hop = hops[max(len(hops) - 1 - settings.CUSTOS_TRUSTED_PROXIES, 0)].strip()
    for candidate in hop, hop.rpartition(":")[0]:  # Some proxies append the port.
        try:
            return str(ip_address(candidate.strip("[]")))
        except ValueError:
            continue
    return hops[-1]


class MfaAdapter(DefaultMFAAdapter):
    def get_totp_issuer(self) -> str:
        return "Custos"

    def get_totp_label(self, user: User) -> str:
        return user.username

    def encrypt(self, text: str) -> str:
        return base64.b64encode(encryption.encrypt(text.encode(), context="second factor")).decode()

    def decrypt(self, encrypted_text: str) -> str:
        return encryption.decrypt(base64.b64decode(encrypted_text), context="second factor").decode()
