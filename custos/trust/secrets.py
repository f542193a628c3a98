"""Credentials of well-known shapes: finding them in arguments, and masking them in output."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import lru_cache, partial
from itertools import accumulate
from operator import is_
from typing import Any

import re2

from custos.protocol.answers import Redaction
from custos.trust.content import Yielded
from custos.trust.masked_copy import LEAVES, MASK, masked_copy, with_text

Span = tuple[int, int]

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


def compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors, options.max_mem = False, 32 * 2**20
    return re2.compile(pattern.encode(), options)


def sources(redaction: Redaction) -> list[str]:
    """Return the text of each pattern, with the credentials' first."""
    return ["|".join(_CREDENTIALS)] * redaction.credentials + [f"(?:{own})" for own in redaction.patterns]


@lru_cache(maxsize=64)
def _patterns(redaction: Redaction) -> tuple[Any, ...]:
    return tuple(map(compiled, sources(redaction)))


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def text_of(item: Any) -> bytes:
    """Return what an item adds to the text that a tool yields: nothing, unless it is a string or bytes."""
    if isinstance(item, str):
        return _utf8(item)
    return bytes(item) if isinstance(item, bytes | bytearray) else b""


def has_credential(value: Any) -> bool:
    """Whether any string in a JSON value, or any of its keys, holds a credential."""
    if isinstance(value, str):
        return _patterns(Redaction())[0].search(_utf8(value)) is not None
    if isinstance(value, dict):
        return any(has_credential(key) or has_credential(item) for key, item in value.items())
    return isinstance(value, list | tuple) and any(map(has_credential, value))


def masked(value: Any, redaction: Redaction | None) -> Any:
    """Return `value` with its secrets masked. What holds none is returned as the same object."""
    return value if redaction is None else masked_copy(value, partial(_masked_leaf, redaction))


def masked_together(items: list[Any], redaction: Redaction) -> list[Any]:
    """Mask each item, and each secret in their joined text. Its mask goes in the item where it begins."""
    texts = [text_of(item) for item in items]
    starts = [0, *accumulate(map(len, texts))]
    spans = _spans(b"".join(texts), redaction)
    if len(items) > 1:  # A neighbour can hide a secret that has to end at a word's end.
        for text, at in zip(texts, starts, strict=False):
            spans += [(at + start, at + stop) for start, stop in _spans(text, redaction)]
    parts: defaultdict[int, list[Span]] = defaultdict(list)
    for start, stop in _merged(spans):
        for number in range(bisect_right(starts, start) - 1, bisect_left(starts, stop)):
            parts[number].append((start - starts[number], stop - starts[number]))
    items = [_without(item, texts[number], parts[number]) for number, item in enumerate(items)]
    return [
        item if text and type(item) in LEAVES else masked(item, redaction)
        for item, text in zip(items, texts, strict=True)
    ]


def _spans(text: bytes, redaction: Redaction) -> list[Span]:
    return [
        found.span((found.lastindex or 0) if redaction.credentials and at == 0 else 0)
        for at, pattern in enumerate(_patterns(redaction))
        for found in pattern.finditer(text)
    ]


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, stop in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        elif start < stop:
            merged.append((start, stop))
    return merged


def _without(item: Any, text: bytes, spans: list[Span]) -> Any:
    """A span with a negative start began in an earlier item, which has its mask."""
    if not (spans and text):
        return item
    parts, end = [], 0
    for start, stop in spans:
        if start >= 0:
            parts += [text[end:start], MASK.encode()]
        end = stop
    rest = b"".join([*parts, text[end:]])
    return with_text(item, rest.decode(errors="surrogatepass") if isinstance(item, str) else rest)


def _masked_leaf(redaction: Redaction, value: Any) -> Any:
    if isinstance(value, Yielded):
        together = masked_together(value, redaction)
        return value if all(map(is_, together, value)) else Yielded(together)
    return _without(value, text := text_of(value), _merged(_spans(text, redaction)))
