"""The page on which a person confirms a code, and the requests of `custos login` and `custos logout`."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_POST

from accounts.access import signed_in
from accounts.forms import name_field
from accounts.personal import actions
from accounts.signin.adapters import client_address
from accounts.signin.throttle import site_of
from accounts.views.forms import posted, refusals_on
from custos.errors import Forbidden, RequestFailed


class CodeForm(forms.Form):
    code = name_field("Code", autocapitalize="characters", spellcheck="false", autofocus="")


@login_required
@require_http_methods(["GET", "POST"])
def confirm(request: HttpRequest) -> HttpResponse:
    """The code is typed, never taken from the address, so that a stranger's link alone gets no key."""
    form = CodeForm(posted(request))
    if form.is_valid():
        with refusals_on(form):
            agent = actions.confirm(form.cleaned_data["code"], by=signed_in(request))
            messages.success(request, f"Confirmed. Your terminal gets a key under the policy {agent.policy}.")
            return redirect("accounts:account")
    return render(request, "accounts/device.html", {"form": form})


def _for_terminals(step: Callable[[HttpRequest], dict[str, Any]]) -> Callable[[HttpRequest], HttpResponse]:
    """Make a view that answers in JSON. It refuses browsers, so that no other site can spend the bounds."""

    @csrf_exempt
    @require_POST
    def view(request: HttpRequest) -> HttpResponse:
        try:
            if "Origin" in request.headers or settings.SESSION_COOKIE_NAME in request.COOKIES:
                raise Forbidden("this address is for `custos login`, not for a browser")
            return JsonResponse(step(request))
        except RequestFailed as error:
            return JsonResponse(error.body(), status=error.status)

    return view


@_for_terminals
def start(request: HttpRequest) -> dict[str, Any]:
    secret, code = actions.start(site_of(client_address(request)))
    page = settings.CUSTOS_PUBLIC_URL.rstrip("/") + reverse("accounts:confirm_device")
    return {"secret": secret, "code": code, "page": page, "seconds": actions.LIFETIME.total_seconds()}


@_for_terminals
def collect(request: HttpRequest) -> dict[str, Any]:
    if (found := actions.collect(_bearer(request))) is None:
        return {}
    agent, key = found
    return {"key": key, "user": str(agent.owner), "policy": agent.policy}


@_for_terminals
def revoke(request: HttpRequest) -> dict[str, Any]:
    return {"revoked": actions.revoke(_bearer(request))}


def _bearer(request: HttpRequest) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")
