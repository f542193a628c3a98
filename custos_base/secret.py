"""The installation's secret, and those that it had before each rotation.

The database names the current one, so a rotation reaches every process at once.
"""

import hashlib
from collections.abc import Callable

from django.conf import settings

from custos.errors import ServerBusy
from custos_base import db, key_files

FILE = "secret.key"


class Lacking(ServerBusy):
    """This process can't read the secret that the database names."""


class Secrets:
    """Every secret so far, oldest first. A secret's version is its place among them."""

    def __init__(self, *values: bytes) -> None:
        self.values, self.version = values, len(values) - 1
        self._subkeys: dict[tuple[str, int], bytes] = {}
        self.fingerprint = self.subkey("fingerprint").hex()

    def subkey(self, purpose: str, version: int = -1) -> bytes:
        """Return the key for one purpose, from the current secret unless a version is given."""
        if (key := self._subkeys.get((purpose, version))) is None:
            key = hashlib.blake2b(purpose.encode(), key=self.values[version], digest_size=32).digest()
            self._subkeys[purpose, version] = key
        return key


#: Returns the secrets that the database names: the given ones, if it still names those.
_read_named: Callable[[Secrets | None], Secrets]
_remembered: Secrets | None = None


def read_with(reader: Callable[[Secrets | None], Secrets]) -> None:
    global _read_named
    _read_named = reader


def current() -> Secrets:
    """Ask the database. A rotation waits for each transaction that has asked, so one need ask only once."""
    return db.once_per_write(_ask)


def _ask() -> Secrets:
    return remember(_read_named(_remembered))


def remembered() -> Secrets:
    """Return what this process last found, with no query. It may be a rotation behind."""
    return _remembered or remember(in_file())


def remember(secrets: Secrets) -> Secrets:
    global _remembered
    _remembered = secrets
    return secrets


def having(version: int) -> Secrets:
    """Return secrets that include this version, with a query only if this process has not seen it yet."""
    return known if (known := remembered()).version >= version else current()


def in_file() -> Secrets:
    return Secrets(key_files.read(settings.CUSTOS_HOME / "keys" / FILE))


def django_key() -> str:
    """Django's SECRET_KEY. Reading a session or a form has just brought `remembered` up to date."""
    return hashlib.blake2b(b"django", key=remembered().values[-1]).hexdigest()
