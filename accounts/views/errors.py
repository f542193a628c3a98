"""Error pages that say what went wrong."""

from http import HTTPStatus

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render


def error_page(request: HttpRequest, status: int, message: str, heading: str = "") -> HttpResponse:
    context = {"heading": heading or HTTPStatus(status).phrase.capitalize(), "message": message}
    return render(request, "error.html", context, status=status)


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    message = "Nothing was changed. Go back, reload the page and try again. Custos needs cookies."
    if reason.startswith(("Origin", "Referer")):
        message = "Nothing was changed. The form came from an address other than CUSTOS_PUBLIC_URL."
    return error_page(request, 403, message, "This form was not accepted")
