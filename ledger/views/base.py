"""What the ledger's views share."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.contrib.auth.decorators import user_passes_test
from django.core.handlers.asgi import ASGIRequest
from django.db import connection
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from custos.errors import InvalidInput
from ledger.actions import require_auditor

View = TypeVar("View", bound=Callable[..., Any])


def for_auditors(view: View) -> View:
    """Visitors are sent to sign in, and users who may not read the ledger get 403."""

    def admitted(user: Any) -> bool:
        if user.is_authenticated:
            require_auditor(user)
        return user.is_authenticated

    return user_passes_test(admitted)(view)


def named_call(request: HttpRequest) -> tuple[str, str]:
    agent, call = request.GET.get("agent"), request.GET.get("call")
    if not agent or not call:
        raise InvalidInput("The address must name an `agent` and a `call`.")
    return agent, call


def download(request: HttpRequest, name: str, kind: str, chunks: Iterator[bytes]) -> StreamingHttpResponse:
    # Under ASGI, Django would gather a plain iterator in memory before sending any of it.
    content = one_by_one(chunks) if isinstance(request, ASGIRequest) else chunks
    headers = {"Content-Disposition": content_disposition_header(True, name) or ""}
    return StreamingHttpResponse(content, content_type=kind, headers=headers)


async def one_by_one(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    @sync_to_async
    def take() -> bytes | None:
        try:
            return next(chunks, None)
        finally:
            if connection.vendor != "sqlite":
                connection.close()  # Back to the pool, which a few slow downloads could otherwise empty.

    while (chunk := await take()) is not None:
        yield chunk
