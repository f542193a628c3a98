"""Django's database cache and sessions, writing in turn with the agents' batches.

Left to SQLite's polling, each of a sign-in's dozen writes would have to find a gap between two batches.
"""

from typing import Any

from django.contrib.sessions.backends import db as sessions
from django.core.cache.backends import db as caches

from ledger.platform.db import write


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


class SessionStore(sessions.SessionStore):
    def save(self, must_create: bool = False) -> None:
        with write():
            super().save(must_create)

    def delete(self, session_key: str | None = None) -> None:
        with write():
            super().delete(session_key)
