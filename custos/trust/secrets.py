"""Masking credentials, and what a policy's own patterns match, in a tool's output."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import lru_cache, partial
from itertools import accumulate
from operator import is_
from typing import Any

from custos.protocol.answers import Redaction
from custos.trust.content import Yielded
from custos.trust.credentials import ANY_CREDENTIAL, compiled, utf8
from custos.trust.masked_copy import LEAVES, MASK, masked_copy, with_text

Span = tuple[int, int]


def sources(redaction: Redaction) -> list[str]:
    """Return the text of each pattern, with the credentials' first."""
    return [ANY_CREDENTIAL] * redaction.credentials + [f"(?:{own})" for own in redaction.patterns]


@lru_cache(maxsize=64)
def _patterns(redaction: Redaction) -> tuple[Any, ...]:
    return tuple(map(compiled, sources(redaction)))


def text_of(item: Any) -> bytes:
    """Return what an item adds to the text that a tool yields: nothing, unless it is a string or bytes."""
    if isinstance(item, str):
        return utf8(item)
    return bytes(item) if isinstance(item, bytes | bytearray) else b""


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
