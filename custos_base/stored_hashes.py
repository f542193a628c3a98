"""How the database holds a hash of arguments that must still match after a rotation.

Such a hash is an `encryption.blind`, so whoever has the first secret could test guesses against it.
From the first rotation on it is therefore stored encrypted, in a way that gives equal hashes equal text.
"""

from base64 import b64decode, b64encode
from functools import cache

from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from custos_base import secret

_AFTER_VERSION = "~"

_cipher = cache(AESSIV)


def conceal(stable: str) -> str:
    """Return the form in which a hash is stored now."""
    return _form(stable, secret.current().version)


def forms(stable: str) -> list[str]:
    """Return every form in which a hash may have been stored, to look it up."""
    return [_form(stable, version) for version in range(secret.current().version + 1)]


def reveal(stored: str) -> str:
    if not (version := version_of(stored)):
        return stored
    return _cipher_of(version).decrypt(b64decode(stored.partition(_AFTER_VERSION)[2]), None).decode()


def version_of(stored: str) -> int:
    """Return the version of the secret that was current when a hash was stored."""
    version, found, _ = stored.partition(_AFTER_VERSION)
    return int(version) if found else 0


def _form(stable: str, version: int) -> str:
    if not (version and stable):
        return stable
    return (
        f"{version}{_AFTER_VERSION}{b64encode(_cipher_of(version).encrypt(stable.encode(), None)).decode()}"
    )


def _cipher_of(version: int) -> AESSIV:
    return _cipher(secret.having(version).subkey("stored hashes", version))
