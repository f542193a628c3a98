"""Headers that every page carries, the answer without the database or the secret, and finishing forms."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.deprecation import MiddlewareMixin

from custos.errors import ServerBusy
from custos_base import secret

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


class Outages(MiddlewareMixin):
    """503, and no page from a template: those read the database, and need the secret, too."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, secret.Lacking):
            busy: ServerBusy = error
        elif isinstance(error, (OperationalError, InterfaceError)):
            logger.error("the database refused a request", exc_info=error)
            busy = ServerBusy(
                "the database is not answering; a change may or may not have been saved, so look again"
            )
        else:
            return None
        options = {"status": busy.status, "headers": {"Retry-After": "1"}}
        if request.path.startswith("/api/"):
            return JsonResponse(busy.body(), **options)  # type: ignore[arg-type]
        return HttpResponse(f"Custos: {busy}.", content_type="text/plain", **options)


def finishing_forms(pages: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
    """Wrap Django's ASGI application, so that a POST that has arrived whole is handled to its end.

    A second click drops the first one's connection. Django would let the view finish, but cancel the
    middleware that keeps its answer for the second click.
    """

    async def application(scope: Any, receive: Callable[[], Awaitable[Any]], send: Any) -> None:
        committed = False

        async def receive_until_committed() -> Any:
            nonlocal committed
            message = None if committed else await receive()
            if committed or message is None:
                await asyncio.Event().wait()  # Django cancels this wait once it has answered.
            else:
                whole = message["type"] == "http.request" and not message.get("more_body")
                committed = whole and scope["method"] == "POST"
            return message

        async def send_answer(message: Any) -> None:
            # Daphne reports a disconnect after each answer. Django would raise on it, and the traceback's
            # reference cycle would keep the response in memory until the next full collection.
            nonlocal committed
            committed |= message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        await pages(scope, receive_until_committed, send_answer)

    return application
