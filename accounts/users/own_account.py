"""A user's own page: password, second factor, single sign-on and personal tokens."""

from allauth.mfa.models import Authenticator
from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from accounts import actions
from accounts.access import signed_in
from accounts.models import UserToken
from accounts.signin.oidc import identity_of, provider_name
from accounts.users.forms import TokenForm
from accounts.views.forms import refusals_on, reported


@login_required
@require_safe
def account(request: HttpRequest) -> HttpResponse:
    return _page(request, TokenForm())


@login_required
@require_POST
def issue_token(request: HttpRequest) -> HttpResponse:
    user, form = signed_in(request), TokenForm(request.POST)
    if form.is_valid():
        name, lifetime = form.cleaned_data["name"], form.cleaned_data["days"]
        with refusals_on(form):
            secret = actions.issue_user_token(
                user, name=name, lifetime=lifetime, scopes=form.scopes(), by=user
            )
            return _page(request, TokenForm(), secret)
    return _page(request, form)


@login_required
@require_POST
def revoke_token(request: HttpRequest, pk: int) -> HttpResponse:
    """One's own, or anyone's for an admin."""
    user = signed_in(request)
    token = get_object_or_404(UserToken.objects.all() if user.is_admin else user.tokens.all(), pk=pk)
    with reported(request, f"The token {token.name} is revoked."):
        actions.revoke_user_token(token, by=user)
    return redirect("accounts:account") if token.user == user else redirect("accounts:user", token.user_id)


@login_required
@require_POST
def disconnect(request: HttpRequest) -> HttpResponse:
    user = signed_in(request)
    with reported(request, "Single sign-on is disconnected."):
        actions.disconnect_identity(user, by=user)
    return redirect("accounts:account")


def _page(request: HttpRequest, form: TokenForm, secret: str = "") -> HttpResponse:
    user = signed_in(request)
    factors = {factor.type: factor.wrap() for factor in Authenticator.objects.filter(user=user)}
    context = {
        "form": form,
        "secret": secret,
        "tokens": user.tokens.live().order_by("-pk"),
        "factors": factors,
        "provider": provider_name(),
        "identity": identity_of(user),
        "public_url": settings.CUSTOS_PUBLIC_URL,
    }
    return render(request, "accounts/account.html", context)
