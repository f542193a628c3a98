"""A backup under a passphrase: Argon2id, then libsodium's secretstream, which also detects a cut-off file.

The file is `MAGIC`, the salt, the stream's header, an empty message that tells a wrong passphrase from
damage, and then messages of `CHUNK_BYTES`. The last is shorter, and is tagged as final.
"""

import argparse
import os
import unicodedata
from collections.abc import Iterator
from io import RawIOBase
from pathlib import Path
from typing import IO, Any

from nacl import bindings as sodium
from nacl.exceptions import CryptoError
from nacl.pwhash import argon2id

from custos.errors import InvalidInput

MAGIC = b"custos-encrypted-backup-1\n"
VARIABLE = "CUSTOS_BACKUP_PASSPHRASE"
MIN_PASSPHRASE, MAX_PASSPHRASE = 12, 4096
PASSES, MEMORY_BYTES = 3, 64 * 2**20
CHUNK_BYTES = 2**16

_HEADER_BYTES = sodium.crypto_secretstream_xchacha20poly1305_HEADERBYTES
_OVERHEAD = sodium.crypto_secretstream_xchacha20poly1305_ABYTES
_FINAL = sodium.crypto_secretstream_xchacha20poly1305_TAG_FINAL
_push = sodium.crypto_secretstream_xchacha20poly1305_push
_pull = sodium.crypto_secretstream_xchacha20poly1305_pull


def add_option(parser: argparse.ArgumentParser, verb: str) -> None:
    summary = f"{verb} with the passphrase in this file; by default, with {VARIABLE} if it is set"
    parser.add_argument("--passphrase-file", type=Path, metavar="FILE", help=summary)


def read_passphrase(file: Path | None) -> str | None:
    """An empty one is an error, since a secret that failed to load must not mean a backup in clear."""
    if file:
        with open(file.expanduser(), encoding="utf-8-sig", errors="surrogateescape") as opened:
            text: str | None = opened.read(MAX_PASSPHRASE + 3)
    else:
        text = os.environ.get(VARIABLE)
    if text is None:
        return None
    if len(text.rstrip("\n")) > MAX_PASSPHRASE or len(text := text.strip()) < MIN_PASSPHRASE:
        raise InvalidInput(
            f"the passphrase in {file or VARIABLE} must have {MIN_PASSPHRASE} to {MAX_PASSPHRASE} characters"
        )
    if not text.isprintable():
        raise InvalidInput(f"the passphrase in {file or VARIABLE} must be one line of text, in UTF-8")
    return unicodedata.normalize("NFC", text)


class Encrypter(RawIOBase):
    """What is written to it can be read back only once `finish` has been called."""

    def __init__(self, out: IO[bytes], passphrase: str) -> None:
        self._out, self._waiting = out, bytearray()
        self._state = sodium.crypto_secretstream_xchacha20poly1305_state()
        salt = os.urandom(argon2id.SALTBYTES)
        header = sodium.crypto_secretstream_xchacha20poly1305_init_push(self._state, _key(passphrase, salt))
        out.write(MAGIC + salt + header + _push(self._state, b""))

    def write(self, data: Any) -> int:
        self._waiting += data
        while len(self._waiting) >= CHUNK_BYTES:
            self._out.write(_push(self._state, bytes(self._waiting[:CHUNK_BYTES])))
            del self._waiting[:CHUNK_BYTES]
        return len(data)

    def finish(self) -> None:
        self._out.write(_push(self._state, bytes(self._waiting), tag=_FINAL))


def decrypted(file: IO[bytes], passphrase: str | None) -> Iterator[bytes]:
    """The content of a file whose `MAGIC` has been read. Raises EOFError if it is not whole."""
    if passphrase is None:
        raise InvalidInput(f"this backup is encrypted: pass --passphrase-file, or set {VARIABLE}")
    salt, header, proof = (file.read(size) for size in (argon2id.SALTBYTES, _HEADER_BYTES, _OVERHEAD))
    if len(proof) < _OVERHEAD:
        raise EOFError("it is cut off")
    state = sodium.crypto_secretstream_xchacha20poly1305_state()
    sodium.crypto_secretstream_xchacha20poly1305_init_pull(state, header, _key(passphrase, salt))
    try:
        _pull(state, proof)
    except CryptoError:
        raise InvalidInput("the passphrase is not this backup's, or its first bytes are damaged") from None
    tag = None
    while tag != _FINAL:
        try:
            chunk, tag = _pull(state, file.read(CHUNK_BYTES + _OVERHEAD))
        except CryptoError:
            raise EOFError("it was cut off or changed") from None
        yield chunk


def _key(passphrase: str, salt: bytes) -> bytes:
    size = sodium.crypto_secretstream_xchacha20poly1305_KEYBYTES
    return argon2id.kdf(size, passphrase.encode(), salt, PASSES, MEMORY_BYTES)
