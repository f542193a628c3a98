"""Error pages that say what went wrong, and what to do next."""

from urllib.parse import urlsplit

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.text import capfirst

from custos.errors import RequestFailed, Unauthorized

HEADINGS = {
    400: "Custos could not use what was sent",
    403: "You don’t have access",
    404: "Not found",
    409: "That can’t be done as things stand",
    413: "That is too large",
    429: "Too many requests",
    503: "Custos is busy",
}
NOT_ACCEPTED = "This form was not accepted"
#: Where visitors' own forms are. They need no sign-in, so a refusal there is not about one.
ENTRANCE = ("/login/", "/welcome/")


def is_from_script(request: HttpRequest) -> bool:
    """Whether htmx or `custos.fetch` sent this, so that the browser will not show the answer as a page."""
    return "HX-Request" in request.headers or "X-Custos-Script" in request.headers


def asks_for_sign_in(response: HttpResponse) -> bool:
    return response.get("Location", "").startswith(f"{settings.LOGIN_URL}?next=")


def error_page(request: HttpRequest, status: int, message: str, heading: str = "") -> HttpResponse:
    context = {
        "heading": heading or HEADINGS.get(status, "Custos could not do that"),
        "message": capfirst(message) + ("" if message.endswith((".", "?")) else "."),
        "back": _previous_page(request),
    }
    return render(request, "error.html", context, status=status)


def refusal(request: HttpRequest, error: RequestFailed, heading: str = "") -> HttpResponse:
    """Answer a program in JSON, and a person with a page."""
    if request.path.startswith("/api/") or is_from_script(request):
        return JsonResponse(error.body(), status=error.status)
    return error_page(request, error.status, str(error), heading)


def sign_in_changed(request: HttpRequest) -> HttpResponse:
    """Answer one of our own pages whose sign-in has ended, or has been replaced by another.

    A form's fields come back on a page that can send them again. Passwords are left out.
    """
    if is_from_script(request):
        message = "Your sign-in has ended or changed. Sign in again in another tab, then try again."
        return refusal(request, Unauthorized(message, code="signed_out"))
    fields = [
        (name, value)
        for name, values in request.POST.lists()
        for value in values
        if name != "csrfmiddlewaretoken" and "password" not in name
    ]
    # The page's own token works again once the same user has signed in.
    token = request.POST.get("csrfmiddlewaretoken", "")
    context = {"fields": fields, "token": token if len(token) == CSRF_TOKEN_LENGTH else ""}
    return render(request, "accounts/send_again.html", context, status=403)


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    origin = request.headers.get("Origin")
    if origin == "null" or "no Referer" in reason:
        advice = (
            "The browser did not say which site the form came from. A proxy that sets `Referrer-Policy: "
            "no-referrer` or a `sandbox` policy does that, and so do some browser extensions."
        )
    elif reason.startswith(("Origin", "Referer")):
        advice = "The form came from an address other than CUSTOS_PUBLIC_URL."
    elif origin and request.path == "/logout/":
        return redirect("account_logout")
    elif origin and not request.path.startswith(ENTRANCE):
        return sign_in_changed(request)
    elif origin and request.path.startswith("/login/") and request.user.is_authenticated:
        return redirect(settings.LOGIN_REDIRECT_URL)  # Another tab has signed in meanwhile.
    else:
        advice = "Go back, reload the page and try again. Custos needs cookies."
    error = RequestFailed(f"Nothing was changed. {advice}", code="csrf", status=403)
    return refusal(request, error, NOT_ACCEPTED)


def _previous_page(request: HttpRequest) -> str:
    """The path of the page of ours that led here, or nothing."""
    page = urlsplit(request.headers.get("Referer", "").replace("[", "%5B").replace("]", "%5D"))
    path = page._replace(scheme="", netloc="").geturl()
    ours = page.netloc == request.headers.get("Host") and url_has_allowed_host_and_scheme(path, None)
    return path if ours else ""
