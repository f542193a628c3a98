"""Hosts, origins and cookies, all from the one address that users open: CUSTOS_PUBLIC_URL."""

import os
from urllib.parse import urlsplit

from custos.errors import InvalidInput
from custos.home import home_path

_given = os.environ.get("CUSTOS_PUBLIC_URL", "").strip().rstrip("/")
# `serve` leaves its address here, so that links printed by other commands lead to it.
_served = home_path() / "url"

CUSTOS_PUBLIC_URL = _given or (_served.read_text().strip() if _served.exists() else "http://127.0.0.1:8787")

_url = urlsplit(CUSTOS_PUBLIC_URL)
if _url.scheme not in ("http", "https") or not _url.hostname or _url.path:
    raise InvalidInput("CUSTOS_PUBLIC_URL must be a scheme and a host, such as https://custos.example.com")

ALLOWED_HOSTS = [f"[{_url.hostname}]" if ":" in _url.hostname else _url.hostname]
ALLOWED_HOSTS += ["localhost", "127.0.0.1", "[::1]"]
CSRF_TRUSTED_ORIGINS = [CUSTOS_PUBLIC_URL]
SESSION_COOKIE_NAME = "custos_session"
CSRF_COOKIE_NAME = "custos_csrf"

if _url.scheme == "https":
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_HOST = _url.netloc
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
