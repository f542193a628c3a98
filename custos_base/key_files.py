"""The server's key files, plain or wrapped by a key service. It needs no Django, as the settings use it."""

import os
import re
import time
from base64 import b64encode
from pathlib import Path

from custos.home import parse_secret, write_durably
from custos_base import key_services
from custos_base.key_services import KeyServiceError

#: A service that has failed is not asked again for this long, so that waiting calls don't each wait for it.
RETRY_SECONDS = 1.0
CANNOT_UNWRAP = "can't be unwrapped"
_WRAPPED = re.compile(rb"\s*[a-z]+:[!-~]+\s*")

#: By a file's content. A process that has its keys goes on while the service is away.
_unwrapped: dict[bytes, bytes] = {}
_failures: dict[bytes, tuple[float, str]] = {}


def is_wrapped(content: bytes) -> bool:
    return bool(_WRAPPED.fullmatch(content))


def read(path: Path) -> bytes:
    return key_in(path.read_bytes(), path)


def key_in(content: bytes, path: Path) -> bytes:
    """Return the 32 bytes that a file's content holds. `path` is for messages."""
    if not is_wrapped(content):
        return parse_secret(content, path)
    if content not in _unwrapped:
        until, failure = _failures.get(content, (0, ""))
        if time.monotonic() < until:
            raise KeyServiceError(failure)
        try:
            _unwrapped[content] = parse_secret(plain(_unwrap(content)), path)
        except KeyServiceError as error:
            failure = f"{path} {CANNOT_UNWRAP}: {error}"
            _failures[content] = time.monotonic() + RETRY_SECONDS, failure
            raise KeyServiceError(failure) from None
    return _unwrapped[content]


def _unwrap(content: bytes) -> bytes:
    if (service := key_services.configured()) is None:
        raise KeyServiceError(f"it is wrapped, and {key_services.VAULT_KEY} is not set")
    return service.unwrap(content.decode().strip())


def plain(key: bytes) -> bytes:
    return b64encode(key) + b"\n"


def content_for(key: bytes) -> bytes:
    """Return what a file is to hold: the key, wrapped if there is a key service."""
    if (service := key_services.configured()) is None:
        return plain(key)
    content = service.wrap(key).encode() + b"\n"
    # Credentials that may wrap but not unwrap would otherwise lock the key away.
    if not is_wrapped(content) or _unwrap(content) != key:
        raise KeyServiceError(f"{service.name} did not give back what it wrapped")
    _unwrapped[content] = key
    return content


def protected(content: bytes, path: Path) -> bytes:
    """Return a file's content, wrapped if it is plain and there is a key service."""
    if is_wrapped(content) or key_services.configured() is None:
        return content
    return content_for(key_in(content, path))


def draw(path: Path) -> None:
    """Make a new key, unless the file exists. Racing processes agree on it."""
    if not path.exists():
        content = content_for(os.urandom(32))
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_durably(path, content, replace=False)
