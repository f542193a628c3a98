"""The way in, where allauth's pages need something around them."""

import contextlib
import logging
from collections.abc import Callable

from allauth.account import views as allauth
from allauth.account.decorators import reauthentication_required
from allauth.account.stages import LoginStageController
from allauth.core import ratelimit
from allauth.mfa.base import views as mfa
from allauth.mfa.recovery_codes.views import ViewRecoveryCodesView
from allauth.mfa.utils import is_mfa_enabled
from allauth.socialaccount.providers.openid_connect import views as openid
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import logout
from django.contrib.auth.decorators import login_required
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_http_methods, require_POST
from requests import RequestException

from accounts import actions, links
from accounts.access import signed_in
from accounts.models import User
from accounts.names import VISITOR, folded
from accounts.signin.forms import ResetForm
from accounts.signin.oidc import PROVIDER_ID, provider_name
from accounts.views.errors import error_page
from accounts.views.forms import posted
from custos.errors import Conflict, InvalidInput

logger = logging.getLogger("custos.accounts")


def login(request: HttpRequest) -> HttpResponse:
    context = {"provider": provider_name(), "has_admin": links.admin_exists}
    return allauth.LoginView.as_view(extra_context=context)(request)


def second_factor(request: HttpRequest) -> HttpResponse:
    if request.method == "POST" and "code" not in request.POST:  # allauth would take it for a passkey.
        raise InvalidInput("The form had no code.")
    stage = LoginStageController.enter(request, "mfa_authenticate")
    if stage and not is_mfa_enabled(stage.login.user):
        # allauth would lead to the sign-in page, and from there back here.
        logout(request)
        messages.info(request, "Your second factor has been removed. Sign in again.")
        return redirect("account_login")
    return mfa.authenticate(request)


def showing_recovery_codes(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Show new codes in the form's own answer, which a second click gets too, and not after a redirect."""

    @login_required
    def page(request: HttpRequest) -> HttpResponse:
        response = view(request)
        if response.get("Location") != reverse("mfa_view_recovery_codes"):
            return response
        codes = ViewRecoveryCodesView()
        codes.setup(request)
        return codes.get(request)

    return page


@login_required
def change_password(request: HttpRequest) -> HttpResponse:
    if not signed_in(request).has_usable_password():
        return redirect("accounts:account")
    return allauth.password_change(request)


@require_http_methods(["GET", "POST"])
def reset_password(request: HttpRequest) -> HttpResponse:
    """Answers the same whether or not the account exists."""
    form = ResetForm(posted(request))
    if asked := settings.CUSTOS_MAIL and form.is_valid():
        who = form.cleaned_data["who"]
        if refused := ratelimit.consume_or_429(request, action="reset_password", key=folded(who)):
            return refused
        named = Q(folded_name=folded(who)) | Q(email__iexact=who)
        for user in User.objects.filter(named, is_active=True).exclude(email=""):
            # Someone whom the provider has shut out must not get back in with a password.
            if user.has_usable_password():
                with contextlib.suppress(Conflict):
                    actions.queue_password_mail(user, by=VISITOR)
    context = {"form": form, "asked": asked, "mail": settings.CUSTOS_MAIL}
    return render(request, "accounts/reset.html", context)


@require_POST
def start_oidc(request: HttpRequest, provider_id: str) -> HttpResponse:
    if "process" in request.POST or "process" in request.GET:  # allauth's own way to connect an identity.
        return redirect("accounts:connect")
    return _leave(request, provider_id)


@login_required
@reauthentication_required
@require_http_methods(["GET", "POST"])
def connect_oidc(request: HttpRequest) -> HttpResponse:
    """An identity outlasts a change of password, so a borrowed browser must not be able to add one."""
    if not provider_name():
        raise Http404
    if request.method == "GET":
        return render(request, "accounts/connect.html", {"provider": provider_name()})
    return _leave(request, PROVIDER_ID)


@require_GET
def finish_oidc(request: HttpRequest, provider_id: str) -> HttpResponse:
    return _ask_provider(openid.callback, request, provider_id)


def _leave(request: HttpRequest, provider_id: str) -> HttpResponse:
    """A page that leads on to the provider. Browsers hold a form's redirects to `form-action 'self'`."""
    response = _ask_provider(openid.login, request, provider_id)
    if "Location" not in response:
        return response
    page = render(request, "accounts/leaving.html", {"to": response["Location"], "provider": provider_name()})
    page["Refresh"] = f"0; url={response['Location']}"
    return page


def _ask_provider(view: Callable[..., HttpResponse], request: HttpRequest, provider_id: str) -> HttpResponse:
    try:
        return view(request, provider_id)
    except (RequestException, KeyError, ValueError):
        logger.exception("the OpenID Connect provider did not answer as one; check CUSTOS_OIDC_ISSUER")
        message = "It is down, or CUSTOS_OIDC_ISSUER is wrong. Passwords still work."
        return error_page(request, 502, message, "The sign-in provider is not answering")
