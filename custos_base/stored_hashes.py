"""How the database holds a hash of arguments that must still match after a rotation.

Such a hash is an `encryption.blind`, so whoever has the first secret could test guesses against it.
From the first rotation on it is therefore stored encrypted, in a way that gives equal hashes equal text.
"""

from base64 import b64decode, b64encode
from functools import lru_cache

from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from custos_base import secret
from custos_base.secret import Secrets

_AFTER_VERSION = "~"


def conceal(stable: str) -> str:
    """Return the form in which a hash is stored now."""
    secrets = secret.current()
    return _form(secrets, secrets.version, stable)


def forms(stable: str) -> tuple[str, ...]:
    """Return every form in which a hash may have been stored, oldest first, to look it up."""
    return _forms(secret.current(), stable)


def reveal(stored: str) -> str:
    if not (version := version_of(stored)):
        return stored
    encrypted = b64decode(stored.partition(_AFTER_VERSION)[2])
    return _cipher(secret.having(version), version).decrypt(encrypted, None).decode()


def version_of(stored: str) -> int:
    """Return the version of the secret that was current when a hash was stored."""
    version, found, _ = stored.partition(_AFTER_VERSION)
    return int(version) if found else 0


@lru_cache(maxsize=4096)
def _forms(secrets: Secrets, stable: str) -> tuple[str, ...]:
    return tuple(_form(secrets, version, stable) for version in range(secrets.version + 1))


def _form(secrets: Secrets, version: int, stable: str) -> str:
    if not (version and stable):
        return stable
    encrypted = _cipher(secrets, version).encrypt(stable.encode(), None)
    return f"{version}{_AFTER_VERSION}{b64encode(encrypted).decode()}"


@lru_cache
def _cipher(secrets: Secrets, version: int) -> AESSIV:
    return AESSIV(secrets.subkey("stored hashes", version))
