"""Credentials of well-known shapes: finding them in arguments, and masking them in output."""

import dataclasses
from collections.abc import Callable, Mapping
from copy import copy
from functools import lru_cache
from typing import Any

import re2

from custos.protocol.answers import Redaction

MASK = "[redacted]"
#: Where a pattern has a group, only that is the secret: the rest says what it is.
_CREDENTIALS = (
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])*[A-Za-z0-9+/=:, ]{16}(?s:.*?)"
    r"(?:-----END [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----|\z)",
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",
    r"""(?i:secret_?access_?key)\\?["']?\s*[:=]\s*\\?["']?([A-Za-z0-9/+]{40})""",
    r"gh[pousr]_[A-Za-z0-9]{36,}",
    r"github_pat_[A-Za-z0-9_]{40,}",
    r"gl(?:pat|rt|dt|ptt)-[A-Za-z0-9_.-]{20,}",
    r"(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{15,}",
    r"hooks\.slack\.com/services/T[A-Z0-9]+/B[A-Z0-9]+/([A-Za-z0-9]{20,})",
    r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9+/=]{20,}",
    r"sk-(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{32,}",
    r"\bsk-[A-Za-z0-9]{32,}",
    r"AIza[A-Za-z0-9_-]{35}",
    r"ya29\.[A-Za-z0-9_.-]{40,}",
    r"GOCSPX-[A-Za-z0-9_-]{28}",
    r"AccountKey=([A-Za-z0-9+/]{86}==)",
    r"npm_[A-Za-z0-9]{36}",
    r"pypi-Ag[A-Za-z0-9_-]{50,}",
    r"hf_[A-Za-z0-9]{34,}",
    r"do[opr]_v1_[a-f0-9]{64}",
    r"hv[sb]\.[A-Za-z0-9_-]{24,}",
    r"SG\.[A-Za-z0-9_-]{22}\.[A-Za-z0-9_-]{43}",
    r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
    r"eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{16,}",
    r"custos_(?:key|pat)_[0-9a-f]{64}",
    # A password in a URL whose host has a domain. Others are mostly a developer's throwaway database.
    r"""[a-z]://[^\s:/@"'<>]*:([^\s/@"'<>${}\[]{6,})@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}""",
)


def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors, options.max_mem = False, 32 * 2**20
    return re2.compile(pattern.encode(), options)


@lru_cache(maxsize=64)
def _patterns(redaction: Redaction) -> tuple[Any, ...]:
    own = (f"(?:{pattern})" for pattern in redaction.patterns)
    return tuple(map(_compiled, (*(["|".join(_CREDENTIALS)] if redaction.credentials else ()), *own)))


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def has_credential(value: Any) -> bool:
    """Whether any string in a JSON value, or any of its keys, holds a credential."""
    if isinstance(value, str):
        return _patterns(Redaction())[0].search(_utf8(value)) is not None
    if isinstance(value, dict):
        return any(has_credential(key) or has_credential(item) for key, item in value.items())
    return isinstance(value, list | tuple) and any(map(has_credential, value))


def masked(value: Any, redaction: Redaction | None) -> Any:
    """Return `value` with its secrets masked. What holds none is returned as the same object."""
    if redaction is None:
        return value
    patterns = _patterns(redaction)

    def in_bytes(data: bytes) -> bytes:
        for at, pattern in enumerate(patterns):
            data = _mask(pattern, data, by_group=redaction.credentials and at == 0)
        return data

    return _walk(value, in_bytes, 0)


def _mask(pattern: Any, data: bytes, *, by_group: bool) -> bytes:
    parts, end = [], 0
    for found in pattern.finditer(data):
        start, stop = found.span((found.lastindex or 0) if by_group else 0)
        if stop > start:
            parts += [data[end:start], MASK.encode()]
            end = stop
    return b"".join([*parts, data[end:]]) if parts else data


def _walk(value: Any, mask: Callable[[bytes], bytes], depth: int) -> Any:
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, str):
        after = mask(before := _utf8(value))
        return value if after is before else after.decode(errors="surrogatepass")
    if isinstance(value, bytes | bytearray):
        return value if (after := mask(before := bytes(value))) is before else after
    if depth > 200:  # A cycle, or nesting that no model is given.
        return MASK if _walk(repr(value), mask, 0) != repr(value) else value

    def changes(items: Any) -> dict[Any, Any]:
        return {key: new for key, item in items if (new := _walk(item, mask, depth + 1)) is not item}

    if isinstance(value, Mapping):
        items, keys = changes(value.items()), changes((key, key) for key in value)
        return {keys.get(k, k): items.get(k, v) for k, v in value.items()} if items or keys else value
    if isinstance(value, list | tuple | set | frozenset):
        if not (items := changes(enumerate(value))):
            return value
        return getattr(value, "_make", type(value))(items.get(at, item) for at, item in enumerate(value))
    if dataclasses.is_dataclass(value) or hasattr(value, "model_copy") or hasattr(value, "__struct_fields__"):
        if not (fields := changes(_fields(value))):
            return value
        if hasattr(value, "model_copy"):
            return value.model_copy(update=fields)
        value = copy(value)
        for name, item in fields.items():
            _set(value, name, item)
        return value
    # A model reads any other object as its text, so that stands in for one that holds a secret.
    return value if (after := _walk(text := str(value), mask, 0)) is text else after


def _fields(value: Any) -> list[tuple[str, Any]]:
    if hasattr(value, "model_copy"):
        return list(value) if hasattr(type(value), "model_fields") and not isinstance(value, type) else []
    names = getattr(value, "__struct_fields__", None) or [field.name for field in dataclasses.fields(value)]
    return [(name, getattr(value, name, None)) for name in names]


def _set(value: Any, name: str, item: Any) -> None:
    """Set a field of a copy, even if its class is frozen."""
    if hasattr(value, "__struct_fields__"):
        from msgspec.structs import force_setattr

        force_setattr(value, name, item)
    else:
        object.__setattr__(value, name, item)
