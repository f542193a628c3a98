"""Encryption and salts, each under its own key derived from the installation's secret."""

import hashlib
import os
from functools import cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from django.conf import settings

from custos.protocol.canonical import derive_salt

NONCE_BYTES = 12


class Damaged(Exception):
    """What is stored does not decrypt: it was changed, cut short, or copied from another row."""


@cache
def subkey(purpose: str) -> bytes:
    return hashlib.blake2b(purpose.encode(), key=settings.CUSTOS_SECRET, digest_size=32).digest()


def salt_for(agent_name: str, call_id: str) -> bytes:
    return derive_salt(subkey("salts"), agent_name, call_id)


def blind(data: bytes) -> str:
    """A keyed hash for equality look-ups, from which a short secret can't be guessed."""
    return hashlib.blake2b(data, key=subkey("look-ups"), digest_size=16).hexdigest()


@cache
def _cipher() -> AESGCM:
    return AESGCM(subkey("encryption"))


def encrypt(data: bytes, *, context: str) -> bytes:
    """`context` names the row that the result belongs to; it opens nowhere else."""
    nonce = os.urandom(NONCE_BYTES)
    return nonce + _cipher().encrypt(nonce, data, context.encode())


def decrypt(encrypted: bytes | memoryview, *, context: str) -> bytes:
    try:
        return _cipher().decrypt(encrypted[:NONCE_BYTES], encrypted[NONCE_BYTES:], context.encode())
    except (InvalidTag, TypeError, ValueError):  # SQLite keeps text where an edit by hand left it.
        raise Damaged from None
