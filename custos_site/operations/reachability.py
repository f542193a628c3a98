"""The doctor's checks of the public URL, and of the proxy that stands there."""

import os
import ssl
from urllib.parse import urlsplit

import httpx
from django.conf import settings

from custos.gate.network import is_loopback
from custos_site.operations.findings import Findings, failure, ok, warning

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "Y3VzdG9zIGRvY3RvciB3cw==",
}


def address() -> Findings:
    url = urlsplit(settings.CUSTOS_PUBLIC_URL)
    if url.scheme == "http" and not is_loopback(url.hostname):
        yield warning(f"{url.geturl()} is not https, so keys, passwords and arguments travel in clear")
    else:
        yield ok(url.geturl())


def server() -> Findings:
    if not (os.environ.get("CUSTOS_PUBLIC_URL") or (settings.CUSTOS_HOME / "url").exists()):
        yield warning("it has not been started here, and CUSTOS_PUBLIC_URL is not set")
        return
    url = settings.CUSTOS_PUBLIC_URL
    with httpx.Client(
        base_url=url, timeout=10, trust_env=False, verify=ssl.create_default_context()
    ) as client:
        try:
            faults = list(_faults(client))
        except httpx.TransportError as error:
            level = failure if "SSL" in str(error) else warning
            faults = [level(f"no answer from {url}: {error}")]
    yield from faults or [ok("it is ready, and pages and WebSockets get through")]


def _faults(client: httpx.Client) -> Findings:
    ready = client.get("/readyz")
    if '"sealing":' not in ready.text:
        level = warning if ready.status_code in (401, 403, 502, 503, 504) else failure
        yield level(
            f"/readyz gave {ready.status_code}, and not from Custos: is it running behind that address?"
        )
        return
    if not ready.is_success:
        yield failure(f"it is not ready: {ready.text}")
    page = client.get("/login/")
    if page.status_code == 301:
        yield failure("pages redirect for ever: the proxy must send `X-Forwarded-Proto: https`")
    elif page.status_code == 400:
        yield failure(
            "pages refuse the Host header: give the server this CUSTOS_PUBLIC_URL, and pass Host on"
        )
    # A handshake without a key gets 403. A plain request there gets 404.
    if client.get("/api/v1/stream", headers=UPGRADE).status_code != 403:
        yield failure("WebSockets don't get through: the proxy must pass the Upgrade and Connection headers")
