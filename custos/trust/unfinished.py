"""Holds a tool's yielded items back while their text may end in the first part of a secret."""

import codecs
import re
from bisect import bisect_left, bisect_right
from functools import lru_cache
from typing import Any

import re2

from custos.protocol.answers import Redaction
from custos.trust import secrets
from custos.trust.credentials import compiled

#: Above this, the waiting text is searched again only when it has grown by an eighth.
_LONG_BYTES = 4096
#: After this many items in a row that have no text, the text is taken to have ended.
MOST_WITHOUT_TEXT = 100
_TOKEN = re.compile(
    r"""
      (?P<syntax> \(\?P?<\w+> | \(\?[a-zA-Z-]*[:)] | [()|*+?] | \{(?:0|[1-9]\d*)(?:,(?:0|[1-9]\d*)?)?\} )
    | \\Q (?P<quoted> .*? ) \\E
    | \[ \^?+ \]?+ (?: \[:\^?\w+:\] | \\. | [^\]] )*+ \]
    | \\[pPx]\{.*?\} | \\[pP]. | \\x.. | \\[0-7]{1,3} | \\. | .
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)


def _or_the_end(token: re.Match[str]) -> str:
    if token["syntax"]:
        return token[0]
    atoms = [token[0]] if token["quoted"] is None else map(re2.escape, token["quoted"])
    return "".join(rf"(?:{atom}|\z)" for atom in atoms)


@lru_cache(maxsize=64)
def _partial_patterns(redaction: Redaction) -> tuple[Any, ...]:
    """Each also matches where the text ends partway through it, which RE2 has no option for."""
    return tuple(compiled(_TOKEN.sub(_or_the_end, each)) for each in secrets.sources(redaction))


class WaitingItems:
    """Gives the items back in order, masked, as soon as no later one can change how they are masked."""

    def __init__(self, redaction: Redaction) -> None:
        self._redaction = redaction
        self._items: list[Any] = []
        self._text = bytearray()
        #: Where each item ends in the text.
        self._ends: list[int] = []
        self._search_at = 0

    def __len__(self) -> int:
        return len(self._items)

    def add(self, item: Any) -> list[Any]:
        """Return the items that need wait no longer."""
        self._items.append(item.copy() if isinstance(item, bytearray) else item)  # The tool may reuse it.
        self._text += secrets.text_of(item)
        self._ends.append(len(self._text))
        if len(self._ends) - bisect_left(self._ends, len(self._text)) > MOST_WITHOUT_TEXT:
            return self.rest()
        if len(self._text) < self._search_at:
            return []
        return self._take(bisect_right(self._ends, self._settled_bytes()))

    def rest(self) -> list[Any]:
        return self._take(len(self._items))

    def _settled_bytes(self) -> int:
        """Return the last break between items that no match, finished or not, can cross."""
        text = bytes(self._text)
        cut_character = len(text[-3:]) - codecs.utf_8_decode(text[-3:], "ignore", False)[1]
        text, inside = text[: len(text) - cut_character], bytearray(len(self._text) + 1)
        for pattern in _partial_patterns(self._redaction):
            for found in pattern.finditer(text):
                start, stop = found.span()
                stop = len(inside) if stop == len(text) else stop
                inside[start + 1 : stop] = b"\1" * (stop - start - 1)
        return next((end for end in reversed(self._ends) if not inside[end]), 0)

    def _take(self, count: int) -> list[Any]:
        taken, size = self._items[:count], self._ends[count - 1] if count else 0
        del self._items[:count], self._text[:size]
        self._ends = [end - size for end in self._ends[count:]]
        self._search_at = len(self._text) * 9 // 8 if len(self._text) > _LONG_BYTES else 0
        return secrets.masked_together(taken, self._redaction)
