"""Turns refusals into answers that say what happened, and keeps what was typed when a sign-in has ended."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from accounts.views.errors import asks_for_sign_in, is_from_script, refusal, sign_in_changed
from custos.errors import InvalidInput, RequestFailed
from custos_base import secret


class PageErrors:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        # PostgreSQL can't even compare text that holds a NUL.
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return refusal(request, InvalidInput("The address holds a NUL character.", code="nul"))
        response = self.get_response(request)
        # The CSRF check has found a form's Origin to be our own.
        own_form = request.method == "POST" and "Origin" in request.headers
        if asks_for_sign_in(response) and (own_form or is_from_script(request)):
            return sign_in_changed(request)
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, secret.Lacking):  # A page from a template would need the secret too.
            return None
        return refusal(request, error) if isinstance(error, RequestFailed) else None
