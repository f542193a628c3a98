"""Hosts, origins and cookies, all from the one address that users open: CUSTOS_PUBLIC_URL."""

import re
from urllib.parse import urlsplit

from custos.defaults import DEFAULT_URL
from custos.errors import InvalidInput
from custos.home import home_path
from custos_site.settings import values


def _origin(text: str) -> tuple[str, str]:
    """The origin as a browser spells it, and its host: origins are compared as text."""
    try:
        url = urlsplit(text.strip().rstrip("/"))
        name, port = (url.hostname or "").encode("idna").decode(), url.port
        usual_port = {"http": 80, "https": 443}[url.scheme]
        if not re.fullmatch(r"[\w.:-]+", name) or url.path or url.query or url.fragment or "@" in url.netloc:
            raise ValueError
    except (ValueError, KeyError):
        raise InvalidInput(
            "CUSTOS_PUBLIC_URL must be a scheme and a host with no path, such as https://custos.example.com"
        ) from None
    host = f"[{name}]" if ":" in name else name
    return f"{url.scheme}://{host}" + ("" if port in (None, usual_port) else f":{port}"), host


_given = values.text("CUSTOS_PUBLIC_URL")
# `serve` leaves its address here, so that links printed by other commands lead to it.
_served = home_path() / "url"

CUSTOS_PUBLIC_URL, _host = _origin(_given or (_served.read_text() if _served.exists() else DEFAULT_URL))

ALLOWED_HOSTS = [_host, "localhost", "127.0.0.1", "[::1]"]
CSRF_TRUSTED_ORIGINS = [CUSTOS_PUBLIC_URL]
SESSION_COOKIE_NAME = "custos_session"
CSRF_COOKIE_NAME = "custos_csrf"

if CUSTOS_PUBLIC_URL.startswith("https:"):
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_HOST = CUSTOS_PUBLIC_URL.removeprefix("https://")
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

CUSTOS_OTLP_ENDPOINT = values.text("CUSTOS_OTLP_ENDPOINT").rstrip("/").removesuffix("/v1/traces")
if CUSTOS_OTLP_ENDPOINT and not CUSTOS_OTLP_ENDPOINT.startswith(("http://", "https://")):
    raise InvalidInput(
        "CUSTOS_OTLP_ENDPOINT must be a collector's HTTP address, such as http://127.0.0.1:4318"
    )
