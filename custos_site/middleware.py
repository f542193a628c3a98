"""Headers that every page carries, and the answer while the database is away."""

import logging
from collections.abc import Callable

from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.deprecation import MiddlewareMixin

from custos.errors import ServerBusy

logger = logging.getLogger("custos.serve")

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

Handler = Callable[[HttpRequest], HttpResponse]


def protective_headers(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.headers.setdefault("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return middleware


class DatabaseOutage(MiddlewareMixin):
    """503, and no page from a template: those read the database too."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, (OperationalError, InterfaceError)):
            return None
        logger.error("the database refused a request", exc_info=error)
        busy = ServerBusy(
            "the database is not answering; a change may or may not have been saved, so look again"
        )
        options = {"status": busy.status, "headers": {"Retry-After": "1"}}
        if request.path.startswith("/api/"):
            return JsonResponse(busy.body(), **options)  # type: ignore[arg-type]
        return HttpResponse(f"Custos: {busy}.", content_type="text/plain", **options)
