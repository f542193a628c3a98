"""What the ledger's views share."""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.contrib.auth.decorators import user_passes_test
from django.core.exceptions import PermissionDenied
from django.core.handlers.asgi import ASGIRequest
from django.db import connection
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from custos.errors import InvalidInput

View = TypeVar("View", bound=Callable[..., Any])


def for_auditors(view: View) -> View:
    """Visitors are sent to sign in, and users who may not read the ledger get 403."""

    def admitted(user: Any) -> bool:
        if user.is_authenticated and not user.has_perm("ledger.view_record"):
            raise PermissionDenied("This page needs the auditor or admin role.")
        return user.is_authenticated

    return user_passes_test(admitted)(view)


def number(request: HttpRequest, name: str) -> int | None:
    if not (text := request.GET.get(name, "").strip()):
        return None
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise InvalidInput(f"`{name}` must be a whole number.")
    return int(text)


def named_call(request: HttpRequest) -> tuple[str, str]:
    agent, call = request.GET.get("agent"), request.GET.get("call")
    if not agent or not call:
        raise InvalidInput("The address must name an `agent` and a `call`.")
    return agent, call


def download(request: HttpRequest, name: str, kind: str, chunks: Iterator[bytes]) -> StreamingHttpResponse:
    # Under ASGI, Django would gather a plain iterator in memory before sending any of it.
    content = _one_by_one(chunks) if isinstance(request, ASGIRequest) else chunks
    headers = {"Content-Disposition": content_disposition_header(True, name) or ""}
    return StreamingHttpResponse(content, content_type=kind, headers=headers)


async def _one_by_one(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    @sync_to_async
    def take() -> bytes | None:
        try:
            return next(chunks, None)
        finally:
            if connection.vendor != "sqlite":
                connection.close()  # Back to the pool, which a few slow downloads could otherwise empty.

    while (chunk := await take()) is not None:
        yield chunk
