"""Encryption, salts and keyed hashes, each under its own key derived from the installation's secret."""

import hashlib
import os
from collections.abc import Iterable
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from custos.protocol.canonical import derive_salt
from custos_base import secret

NONCE_BYTES = 12

_cipher = lru_cache(AESGCM)


class Damaged(Exception):
    """What is stored does not decrypt: it was changed, cut short, or copied from another row."""


def salt_for(agent_name: str, call_id: str, version: int) -> bytes:
    """`version` is that of the secret when the call was decided: a call keeps its salt."""
    return derive_salt(secret.having(version).subkey("salts", version), agent_name, call_id)


def blind(data: bytes) -> str:
    """A keyed hash for equality look-ups, from which a short secret can't be guessed.

    It is always under the first secret, which may have leaked, so store it through `stored_hashes`.
    """
    return _keyed_hash(data, secret.remembered().subkey("look-ups", 0))


def blind_until_rotation(data: bytes) -> str:
    """Like `blind`, but under the current secret: for what may be forgotten when that is rotated."""
    return _keyed_hash(data, secret.current().subkey("look-ups"))


def _keyed_hash(data: bytes, key: bytes) -> str:
    return hashlib.blake2b(data, key=key, digest_size=16).hexdigest()


def encrypt(data: bytes, *, context: str) -> bytes:
    """`context` names the row that the result belongs to; it opens nowhere else."""
    return encrypt_with(secret.current().subkey("encryption"), data, context)


def decrypt(encrypted: bytes | memoryview, *, context: str) -> bytes:
    """Open what the database holds, under any of the secrets."""
    known = secret.remembered()
    try:
        return _decrypt_with_any(known, range(known.version, -1, -1), encrypted, context)
    except Damaged:
        latest = secret.current()
        return _decrypt_with_any(latest, range(latest.version, known.version, -1), encrypted, context)


def decrypt_current(encrypted: bytes | memoryview, *, context: str) -> bytes:
    """Open what a rotation ends, such as a session or a link. No earlier secret is tried."""
    return decrypt_with(secret.current().subkey("encryption"), encrypted, context)


def reencrypt(secrets: secret.Secrets, encrypted: bytes | memoryview, context: str) -> bytes | None:
    """Return it under the newest of these secrets. None if no earlier one opens it."""
    try:
        data = _decrypt_with_any(secrets, range(secrets.version - 1, -1, -1), encrypted, context)
    except Damaged:
        return None
    return encrypt_with(secrets.subkey("encryption"), data, context)


def encrypt_with(key: bytes, data: bytes, context: str) -> bytes:
    nonce = os.urandom(NONCE_BYTES)
    return nonce + _cipher(key).encrypt(nonce, data, context.encode())


def decrypt_with(key: bytes, encrypted: bytes | memoryview, context: str) -> bytes:
    try:
        return _cipher(key).decrypt(encrypted[:NONCE_BYTES], encrypted[NONCE_BYTES:], context.encode())
    except (InvalidTag, TypeError, ValueError):  # SQLite keeps text where an edit by hand left it.
        raise Damaged from None


def _decrypt_with_any(
    secrets: secret.Secrets, versions: Iterable[int], encrypted: bytes | memoryview, context: str
) -> bytes:
    for version in versions:
        try:
            return decrypt_with(secrets.subkey("encryption", version), encrypted, context)
        except Damaged:
            continue
    raise Damaged
