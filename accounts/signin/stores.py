"""The cache and browsers' sessions, in the database. They write in turn with the agents' batches.

Left to SQLite's polling, each of a sign-in's dozen writes would have to find a gap between two batches.
"""

import base64
from contextlib import suppress
from typing import Any

from django.contrib.sessions.backends.base import SessionBase, UpdateError
from django.contrib.sessions.models import Session
from django.core.cache.backends import db as caches
from django.utils import timezone

from accounts.credentials import digest, new_secret
from custos_base import encryption
from custos_base.db import write


class Cache(caches.DatabaseCache):
    def add(self, *args: Any, **kwargs: Any) -> bool:
        with write():
            return super().add(*args, **kwargs)

    def set(self, *args: Any, **kwargs: Any) -> None:
        with write():
            super().set(*args, **kwargs)

    def delete(self, *args: Any, **kwargs: Any) -> bool:
        with write():
            return super().delete(*args, **kwargs)


def row_key(cookie: str) -> str:
    """What the database holds in place of a session's id. The column has room for 160 bits."""
    return digest(cookie)[:40]


class SessionStore(SessionBase):
    """A row gives its reader nothing. The data is encrypted, as it may hold a new second factor's secret."""

    def load(self) -> dict[str, Any]:
        key = row_key(self.session_key or "")
        if row := Session.objects.filter(pk=key, expire_date__gt=timezone.now()).first():
            with suppress(encryption.Damaged, ValueError):
                data = encryption.decrypt_current(
                    base64.b64decode(row.session_data), context=f"browser {key}"
                )
                return self.serializer().loads(data)
        self._session_key = None  # An id that we did not draw is never taken up.
        return {}

    def exists(self, session_key: str) -> bool:
        return Session.objects.filter(pk=row_key(session_key)).exists()

    def create(self) -> None:
        self._session_key = new_secret()
        self.save(must_create=True)
        self.modified = True

    def save(self, must_create: bool = False) -> None:
        data = self._get_session(no_load=must_create)  # type: ignore[attr-defined]
        if self.session_key is None:
            return self.create()
        key = row_key(self.session_key)
        encrypted = encryption.encrypt(self.serializer().dumps(data), context=f"browser {key}")
        fields = {"session_data": base64.b64encode(encrypted).decode(), "expire_date": self.get_expiry_date()}
        with write():
            if must_create:
                Session.objects.create(pk=key, **fields)
            elif not Session.objects.filter(pk=key).update(**fields):
                raise UpdateError  # It was signed out while this request ran.
        return None

    def delete(self, session_key: str | None = None) -> None:
        if cookie := session_key or self.session_key:
            with write():
                Session.objects.filter(pk=row_key(cookie)).delete()

    @classmethod
    def clear_expired(cls) -> None:
        with write():
            Session.objects.filter(expire_date__lt=timezone.now()).delete()
