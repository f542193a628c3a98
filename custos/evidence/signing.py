"""Ed25519 keys and signatures, on libsodium, and the forms in which files hold them."""

import hashlib
from binascii import a2b_base64, b2a_base64
from pathlib import Path

from nacl.bindings import crypto_sign, crypto_sign_open, crypto_sign_seed_keypair
from nacl.exceptions import BadSignatureError

from custos.errors import CustosError, InvalidInput

SIGNATURE_PREFIX = "ed25519:"


class BadEvidence(CustosError):
    """A check failed. The message says what is wrong, and the command line exits 1."""


class Signer:
    """A private key, from its 32-byte seed."""

    def __init__(self, seed: bytes) -> None:
        self.public, self._secret = crypto_sign_seed_keypair(seed)
        self.public_b64 = b64(self.public)
        self.fingerprint = fingerprint(self.public)

    def sign(self, data: bytes) -> bytes:
        return crypto_sign(data, self._secret)[:64]

    def sign_as_text(self, data: bytes) -> str:
        """The signature as a record's `sig` holds it."""
        return SIGNATURE_PREFIX + b2a_base64(crypto_sign(data, self._secret)[:64], newline=False).decode()


def is_signed(public: bytes, signature: bytes, data: bytes) -> bool:
    if len(signature) != 64 or len(public) != 32:
        return False
    try:
        crypto_sign_open(signature + data, public)
    except BadSignatureError:
        return False
    return True


def is_signed_as_text(public: bytes, signature: object, data: bytes) -> bool:
    if not isinstance(signature, str) or not signature.startswith(SIGNATURE_PREFIX):
        return False
    return is_signed(public, unb64(signature.removeprefix(SIGNATURE_PREFIX)), data)


def fingerprint(public: bytes) -> str:
    return "sha256:" + hashlib.sha256(public).hexdigest()


def b64(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()


def unb64(text: object) -> bytes:
    """The bytes that `text` spells, or none unless it is their one canonical spelling."""
    try:
        data = a2b_base64(text) if isinstance(text, str) else b""
    except ValueError:
        return b""
    return data if b64(data) == text else b""


def parse_public_key(text: str, name: str = "the key") -> bytes:
    public = unb64(text.strip())
    if len(public) != 32:
        raise InvalidInput(f"{name} is not a public key: expected 32 bytes in base64, as in ledger.pub")
    return public


def read_public_key(path: Path | str) -> bytes:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return parse_public_key(file.read(1024), str(path))
