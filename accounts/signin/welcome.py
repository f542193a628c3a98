"""Where one-time links lead."""

from allauth.account.utils import perform_login
from django.contrib.auth import logout
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_http_methods

from accounts import actions, links
from accounts.models import Link, User
from accounts.signin.forms import FirstAdminForm, PasswordForm
from accounts.views.errors import error_page
from accounts.views.forms import posted, refusals_on
from custos.errors import NotFound
from custos_base.db import write


@require_http_methods(["GET", "POST"])
def welcome(request: HttpRequest, secret: str) -> HttpResponse:
    try:
        return _follow(request, links.find(secret))
    except NotFound as error:
        return error_page(request, 404, f"{error} Ask an admin for a new one.", "This link no longer works")


def _follow(request: HttpRequest, link: Link) -> HttpResponse:
    """Opening a link that sets a password does not use it up: mail scanners and chat previews open links."""
    user = link.user
    if user and link.purpose == Link.Purpose.LOGIN:
        with write():
            links.use_up(link)
        return _sign_in(request, user)
    form = (PasswordForm if user else FirstAdminForm)(posted(request), user=user)
    if form.is_valid():
        password = form.cleaned_data["password1"]
        with refusals_on(form):
            if user is None:
                return _sign_in(
                    request, actions.add_first_admin(link, form.cleaned_data["username"], password)
                )
            actions.set_password(user, password, link=link, by=user)
            return _sign_in(request, user)
    return render(request, "accounts/welcome.html", {"form": form, "invited": user})


def _sign_in(request: HttpRequest, user: User) -> HttpResponse:
    """Through allauth, which still asks for the user's second factor."""
    logout(request)
    return perform_login(request, user)
