"""What keeps a refused request from becoming a server error or a garbled page."""

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django_htmx.http import HttpResponseClientRefresh

from accounts.views.errors import error_page
from custos.errors import InvalidInput, RequestFailed


class PageErrors:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        # PostgreSQL can't even compare text that holds a NUL.
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return _refusal(request, InvalidInput("The address holds a NUL character.", code="nul"))
        response = self.get_response(request)
        if "HX-Request" in request.headers and response.get("Location", "").startswith(settings.LOGIN_URL):
            return HttpResponseClientRefresh()  # Or htmx would put the sign-in page inside this one.
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return _refusal(request, error) if isinstance(error, RequestFailed) else None


def _refusal(request: HttpRequest, error: RequestFailed) -> HttpResponse:
    if request.path.startswith("/api/"):
        return JsonResponse(error.body(), status=error.status)
    return error_page(request, error.status, str(error))
