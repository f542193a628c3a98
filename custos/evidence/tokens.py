"""Tokens: proof, for a tool's own server, that the gate released this call."""

import heapq
import time
from base64 import urlsafe_b64encode
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from hashlib import sha256 as _sha256
from typing import Any

import msgspec

from custos.errors import Forbidden, InvalidInput
from custos.evidence.records import timestamp
from custos.evidence.signing import Signer, is_signed, parse_public_key, unb64
from custos.forks import memory_lock
from custos.protocol.canonical import canonical, sha256, sorted_json

PREFIX = "custos:v1:"
TOKEN_SECONDS = 300
MAX_TOKEN_LENGTH = 8192

#: Pass as `tool` or `args` to leave that one unchecked.
UNCHECKED: Any = object()


class BadToken(Forbidden):
    """`code` is `malformed`, `bad_signature`, `expired`, `wrong_tool`, `wrong_args` or `used`."""


class Token(msgspec.Struct, frozen=True):
    trace_id: str
    span_id: str
    tool: str
    args_hash: str
    ts: str
    exp: str
    kid: str

    @property
    def id(self) -> str:
        """The same for every token of one release, whichever key signed it."""
        return f"{self.trace_id}:{self.span_id}"

    @property
    def expires_at(self) -> float:
        return datetime.fromisoformat(self.exp).timestamp()


class UsedTokens:
    """A `first_use` for one process. It forgets a token once that has expired."""

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._by_expiry: list[tuple[float, str]] = []

    def __call__(self, token: Token) -> bool:
        with memory_lock:
            now = time.time()
            while self._by_expiry and self._by_expiry[0][0] <= now:
                self._used.remove(heapq.heappop(self._by_expiry)[1])
            # A token that expired since it was checked may just have been forgotten.
            if token.id in self._used or token.expires_at <= now:
                return False
            self._used.add(token.id)
            heapq.heappush(self._by_expiry, (token.expires_at, token.id))
            return True


def issue_token(
    signer: Signer,
    *,
    trace_id: str,
    span_id: str,
    tool: str,
    args_hash: str,
    at: float | None = None,
    ttl: float = TOKEN_SECONDS,
) -> str:
    """`args_hash` is unsalted. Given the same `at`, a retry gets the same token."""
    at = time.time() if at is None else at
    token = Token(
        trace_id, span_id, tool, args_hash, timestamp(at), timestamp(at + ttl), key_id(signer.public)
    )
    payload = sorted_json(token)
    return f"{PREFIX}{_encode(payload)}.{_encode(signer.sign(payload))}"


def verify_token(
    token: object,
    public_key: bytes | str,
    *,
    tool: str,
    args: dict[str, Any] | None,
    first_use: Callable[[Token], bool] | None = None,
    now: float | None = None,
) -> Token:
    """The token's content if it releases this very call; otherwise raises `BadToken`.

    `public_key` is the token key, raw or in base64. `first_use` is asked last, and must say yes only once
    for each `Token.id`: pass a `UsedTokens()`, or your own over a store that your processes share.
    """
    public = parse_public_key(public_key) if isinstance(public_key, str) else public_key
    if not isinstance(token, str) or not token.startswith(PREFIX) or len(token) > MAX_TOKEN_LENGTH:
        raise BadToken("the call has no Custos token", code="malformed")
    payload, _, signature = token.removeprefix(PREFIX).partition(".")
    signed = _decode(payload)
    if not is_signed(public, _decode(signature), signed):
        raise BadToken("the token is not signed by this key", code="bad_signature")
    try:
        content = msgspec.json.decode(signed, type=Token)
        expires_at = content.expires_at
    except ValueError as error:
        raise BadToken(f"the token can't be read: {error}", code="malformed") from None
    if (time.time() if now is None else now) >= expires_at:
        raise BadToken(f"the token expired at {content.exp}", code="expired")
    if tool is not UNCHECKED and tool != content.tool:
        raise BadToken("the token is for another tool", code="wrong_tool")
    if args is not UNCHECKED and _hash_of(args) != content.args_hash:
        raise BadToken("the token is for other arguments", code="wrong_args")
    if first_use is not None and not first_use(content):
        raise BadToken("the token has been used before", code="used")
    return content


@lru_cache(maxsize=16)
def key_id(public: bytes) -> str:
    return _encode(_sha256(public).digest()[:8])


def _hash_of(args: dict[str, Any] | None) -> str | None:
    try:
        return sha256(canonical({} if args is None else args))
    except InvalidInput:
        return None


def _encode(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def _decode(text: str) -> bytes:
    data = unb64(text.replace("-", "+").replace("_", "/") + "=" * (-len(text) % 4))
    return data if _encode(data) == text else b""
