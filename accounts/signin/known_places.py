"""The browsers and addresses that a user has signed in from.

Attempts from these never wait behind those of strangers: see `throttle`.
"""

import secrets
from datetime import timedelta

from allauth.core.internal.ratelimit import truncate_ip
from django.conf import settings
from django.core.cache import cache
from django.http import HttpRequest, HttpResponse

from accounts.models import CacheEntry, User
from accounts.names import folded
from custos_base import encryption
from custos_base.db import write

COOKIE = "custos_browser"
LIFETIME = int(timedelta(days=365).total_seconds())
#: Of each kind. This bounds the guesses of someone who once knew the password, and signed in from many.
KEPT = 10
_KINDS = ("browsers", "addresses")


def remember(request: HttpRequest, response: HttpResponse, user: User, address: str) -> None:
    browser = _cookie(request)[1] or secrets.token_hex(16)
    response.set_signed_cookie(
        COOKIE,
        f"{user.pk}-{browser}",
        max_age=LIFETIME,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )
    with write():
        for key, mark in _places(user.username, browser, address):
            cache.set(key, list(dict.fromkeys([mark, *cache.get(key, [])]))[:KEPT], LIFETIME)


def forget(user: User) -> None:
    for key in _keys(user.username):
        cache.delete(key)


def forget_everyone() -> None:
    for kind in _KINDS:
        CacheEntry.objects.filter(cache_key__contains=f":{kind}:").delete()


def known_place(request: HttpRequest, name: str, address: str) -> str | None:
    """A mark for this browser, or else this address, if the user called `name` has signed in from it."""
    places = _places(name, _cookie(request)[1], address)
    return next((mark for key, mark in places if mark in cache.get(key, [])), None)


def last_user(request: HttpRequest) -> str:
    """The number of the user who last signed in with this browser, or nothing."""
    return _cookie(request)[0]


def _cookie(request: HttpRequest) -> tuple[str, str]:
    user, _, browser = (request.get_signed_cookie(COOKIE, "", max_age=LIFETIME) or "").partition("-")
    return user, browser


def _places(name: str, browser: str, address: str) -> list[tuple[str, str]]:
    """The cache's key for each of the name's lists, and what stands for this request in it."""
    return list(zip(_keys(name), map(_blind, (browser, truncate_ip(address))), strict=True))


def _keys(name: str) -> list[str]:
    return [f"{kind}:{_blind(folded(name))}" for kind in _KINDS]


def _blind(text: str) -> str:
    return encryption.blind_until_rotation(text.encode(errors="surrogatepass"))
