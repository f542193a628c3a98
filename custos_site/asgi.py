"""ASGI routing. The agent API comes ahead of Django's middleware."""

import asyncio
import os
from typing import Any
from urllib.parse import urlsplit

from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "custos_site.settings")
pages: Any = get_asgi_application()

from channels.routing import URLRouter  # noqa: E402
from channels.sessions import CookieMiddleware  # noqa: E402
from django.conf import settings  # noqa: E402
from django.http.request import split_domain_port, validate_host  # noqa: E402
from django.urls import Resolver404, re_path, resolve  # noqa: E402

from approvals.routing import websocket_urlpatterns  # noqa: E402
from custos_base import wakeups  # noqa: E402
from custos_site.middleware import finishing_forms  # noqa: E402
from custos_site.operations import spans  # noqa: E402
from custos_site.operations.probes import PROBES  # noqa: E402
from decisions.http import AGENT_PATHS, Receive, Scope, Send, agent_api, respond  # noqa: E402
from decisions.stream import agent_stream  # noqa: E402

pages = finishing_forms(pages)
spans.start_exporting()


async def refuse(scope: Scope, receive: Receive, send: Send) -> None:
    await receive()
    await send({"type": "websocket.close"})


page_sockets = CookieMiddleware(URLRouter([*websocket_urlpatterns, re_path("", refuse)]))  # type: ignore
_relays: dict[asyncio.AbstractEventLoop, asyncio.Task[None]] = {}


def is_own_origin(origin: str, host: str) -> bool:
    """Ports count: another service on the same machine is another origin."""
    if origin == settings.CUSTOS_PUBLIC_URL:
        return True
    scheme = urlsplit(settings.CUSTOS_PUBLIC_URL).scheme
    return origin == f"{scheme}://{host}" and validate_host(
        split_domain_port(host)[0], settings.ALLOWED_HOSTS
    )


def is_page(path: str) -> bool:
    """An API path that Django doesn't know is the agent API's, which answers a missing one in JSON."""
    if path.startswith(AGENT_PATHS):
        return False
    if path.startswith("/api/"):
        try:
            resolve(path)
        except Resolver404:
            return False
    return True


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    if (loop := asyncio.get_running_loop()) not in _relays:
        _relays[loop] = loop.create_task(wakeups.relay())
    path = scope.get("path", "")
    if scope["type"] == "websocket":
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        origin, for_agents = headers.get(b"origin"), path == "/api/v1/stream"
        # Agents send no Origin, and no cookie speaks for them.
        welcome = for_agents if origin is None else is_own_origin(origin, headers.get(b"host", ""))
        await (refuse if not welcome else agent_stream if for_agents else page_sockets)(scope, receive, send)
    elif path == "/healthz":
        await respond(send, 200, {"status": "ok"})
    elif path in PROBES:
        await PROBES[path](scope, send)
    else:
        await (pages if is_page(path) else agent_api)(scope, receive, send)
