"""A call's first answer, as the column `decisions_call.answer` holds it."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from custos.lifecycle.state import FirstAnswer
from custos_base import stored_hashes

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(FirstAnswer).decode


def encode(first: FirstAnswer) -> bytes:
    return _encode(_with_keys(first, stored_hashes.conceal) if first.if_ok else first)


def decode(data: bytes) -> FirstAnswer:
    first = _decode(data)
    return _with_keys(first, stored_hashes.reveal) if first.if_ok else first


def _with_keys(first: FirstAnswer, change: Callable[[str], str]) -> FirstAnswer:
    return replace(first, if_ok=tuple((change(key), window) for key, window in first.if_ok))
