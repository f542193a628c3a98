"""Which of a call's arguments come from the user's own words, or from trusted output."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice
from typing import Any

from custos.forks import memory_lock
from custos.trust.content import texts

# Short texts, such as the user's messages, are kept apart so that one large file does not push them out.
_SHORT_TEXT = 8192
_SHORT_CAPACITY = 2**20
_LONG_CAPACITY = 4 * 2**20
# What all the sessions of one gate may keep of each kind, in bytes.
_BUDGET = 16 * 2**20
_MEMORY_OVERHEAD = 512
_BLOCK = 65536
_PLAIN_SEARCHES = 200
# More bytes than the patterns for a word's edges can span.
_CONTEXT = 64
# Each value of an argument, and each link, is a search of the whole memory.
_MAX_VALUES = 1000

# Scripts that put no spaces between words, and their punctuation.
_UNSPACED = "\u0e00-\u0e7f\u3000-\u30ff\u4e00-\u9fff\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"
_SEPARATOR = rf"""\s\0"`()\[\]{{}}<>|*“”«»{_UNSPACED}"""
# File endings that are not top-level domains. Those that are (.md, .py, .sh, .zip) count as links.
_FILE_ENDINGS = (
    "txt|pdf|docx?|xlsx?|pptx?|odt|ods|rtf|csv|tsv|jsonl?|ya?ml|toml|xml|html?|css|jsx?|tsx?|ini|cfg|log|lock"
    "|png|jpe?g|gif|svg|webp|mp[34]|wav|tar|gz|ics|eml|sql|ipynb"
)


@cache
def _word_start() -> re.Pattern[str]:
    """Matches, backwards, what may stand before a whole word. `bob` is not one in `mary.bob` or `o'bob`."""
    return re.compile(rf"[$€£#@'‘]*(?:[{_SEPARATOR};=]|[,:](?!\d)|//:|\Z)")


@cache
def _word_end() -> re.Pattern[str]:
    """Matches what may follow one. `100` is not one in `100.50`, nor `a.com` in `a.com.evil.org`."""
    return re.compile(rf"(?:['’]s)?[.:!?'’…€%]{{0,8}}(?:[{_SEPARATOR};]|,(?!\d)|\Z)")


@cache
def _link() -> re.Pattern[str]:
    """A URL or a bare domain. The host of a plain email address is not one, nor is a file's name."""
    letter = rf"[^{_SEPARATOR}\x00-\x2c./:-@\\^{{-\x7f‘’…–—]"
    rest = r"""[^\s"`<>]"""
    return re.compile(
        # Ignoring case in the wide ranges too would take milliseconds to compile.
        rf"(?i:(?<![a-z0-9+.-])[a-z0-9+.-]++)://{rest}++"
        rf"|(?<!{letter})(?P<host>{letter}++(?:[.．｡]{letter}++)+)(?P<path>\.?(?::\d++)?[/?#\\]{rest}++)?"
    )


@cache
def _not_a_domain() -> re.Pattern[str]:
    """A host's last label, where it is a file ending, an initial or part of a number."""
    return re.compile(rf"{_FILE_ENDINGS}|[a-z]|[\d_-].*", re.IGNORECASE)


def _links(text: str) -> Iterator[str]:
    if "." not in text and "://" not in text and text.isascii():
        return
    for found in _link().finditer(text):
        host = found["host"]
        if host and not found["path"]:
            labels = host.split(".")
            is_address = len(labels) == 4 and all(map(str.isdigit, labels))
            in_email = text[found.end() : found.end() + 1] == "@" or _follows_mailbox(text, found.start())
            if in_email or (_not_a_domain().fullmatch(labels[-1]) and not is_address):
                continue
        yield found[0].rstrip(".,;:!?)]}'*")


def _follows_mailbox(text: str, start: int) -> bool:
    return start > 1 and text[start - 1] == "@" and text[start - 2].isalnum()


def _utf8(text: str) -> bytes:
    """Text is kept as bytes: one emoji would make a whole string four times as large.

    In bytes only ASCII letters have a case, so offsets stay and no other character comes to equal one.
    """
    return text.encode(errors="surrogatepass")


class _Memory:
    """Up to `capacity` of the newest bytes, in blocks, so that adding does not copy them all."""

    def __init__(self, capacity: int, pool: "_Pool | None") -> None:
        self._capacity, self._pool = capacity, pool
        #: Each as written and in lower case. The list is replaced, never changed, so readers need no lock.
        self.blocks: list[tuple[bytes, bytes]] = []

    def add(self, text: bytes) -> None:
        if len(text) > self._capacity:
            # Cut between words: the tail of a cut word was never said.
            gap = re.compile(rb"[\s\0]|\Z").search(text, len(text) - self._capacity)
            assert gap
            text = text[gap.start() :]
        block = (text, text.lower())
        with memory_lock:
            blocks = self.blocks.copy()
            if blocks and len(blocks[-1][0]) + len(text) < _BLOCK:
                exact, lower = blocks.pop()
                block = (exact + b"\0" + text, lower + b"\0" + block[1])
            blocks.append(block)
            size = sum(len(exact) for exact, _ in blocks)
            while size > self._capacity:
                size -= len(blocks.pop(0)[0])
            self.blocks = blocks
            if self._pool:
                self._pool.charge(self, 2 * size + _MEMORY_OVERHEAD)

    def holds(self, words: bytes) -> bool:
        # Paths and URLs tell case apart; names and addresses don't.
        spelling, words = (0, words) if b"/" in words else (1, words.lower())
        return any(
            _is_whole(text, at, words)
            for block in reversed(self.blocks)
            if words in (text := block[spelling])
            for at in _places(text, words)
        )


class _Pool:
    """Memories that share a limit. The one that has gone longest without new text is emptied first."""

    def __init__(self) -> None:
        self._sizes: OrderedDict[_Memory, int] = OrderedDict()
        self._total = 0

    def charge(self, memory: _Memory, size: int) -> None:
        self._total += size - self._sizes.pop(memory, 0)
        self._sizes[memory] = size
        while self._total > _BUDGET:
            oldest, freed = self._sizes.popitem(last=False)
            oldest.blocks, self._total = [], self._total - freed


class TextBudget:
    """Bounds the vouching text of many sessions together, since a gate never learns that one has ended."""

    def __init__(self) -> None:
        self.short, self.long = _Pool(), _Pool()


def _is_whole(text: bytes, at: int, words: bytes) -> bool:
    end = at + len(words)
    before = text[max(at - _CONTEXT, 0) : at].decode(errors="replace")[-8:]
    after = text[end : end + _CONTEXT].decode(errors="replace")
    return bool(_word_end().match(after) and _word_start().match(before[::-1]))


def _places(text: bytes, words: bytes) -> Iterator[int]:
    """Where `words` may stand whole. If they keep turning up inside other words, a pattern skips those."""
    at = -1
    for _ in range(_PLAIN_SEARCHES):
        if (at := text.find(words, at + 1)) < 0:
            return
        yield at
    apart = re.compile(re.escape(words) + b"(?![0-9A-Za-z])(?<![0-9A-Za-z].{%d})" % len(words), re.DOTALL)
    yield from (found.start() for found in apart.finditer(text, at + 1))


def _values(value: Any) -> Iterator[Any]:
    """The items and keys in `value`, at any depth. An empty list or mapping is one, which nobody said."""
    if isinstance(value, (list, tuple, Mapping)) and value:
        for part in (*value, *value.values()) if isinstance(value, Mapping) else value:
            yield from _values(part)
    else:
        yield value


class Voucher:
    """One session's vouching text. It is bounded (the oldest text goes first) and threads may share it."""

    def __init__(self, budget: TextBudget | None = None) -> None:
        self._short = _Memory(_SHORT_CAPACITY, budget.short if budget else None)
        self._long = _Memory(_LONG_CAPACITY, budget.long if budget else None)
        self._empty = True

    def add(self, value: Any) -> None:
        """Remember the user's words or a trusted tool's output."""
        text = "\0".join(texts(value))
        (self._short if len(text) <= _SHORT_TEXT else self._long).add(_utf8(text))
        self._empty = False

    def without_echoes(self, output: Any, args: Mapping[str, Any]) -> str:
        """A trusted tool's output, less the model's own words: "nobody is called X" must not vouch for X."""
        words = {word for value in _values(list(args.values())) for word in str(value).split()}
        if len(words) > _MAX_VALUES:
            return ""
        text = _utf8("\0".join(texts(output)))
        lower, echoes = text.lower(), []
        for word in words:
            if (echo := _utf8(word).lower()) in lower and not self._holds(word):
                echoes += [(at, at + len(echo)) for at in _places(lower, echo) if _is_whole(lower, at, echo)]
        kept, done = [], 0
        for start, end in sorted(echoes):
            kept.append(text[done:start])
            done = max(done, end)
        return b"\0".join([*kept, text[done:]]).decode(errors="surrogatepass")

    def vouched(self, args: Mapping[str, Any]) -> list[str]:
        """The arguments whose whole value was said; none, if any argument holds a link that was not."""
        if self._empty:
            return []
        names = [name for name, value in args.items() if self._said(value)]
        links = {link for text in texts(args) for link in _links(text)} if names else ()
        return names if len(links) <= _MAX_VALUES and all(map(self._link_said, links)) else []

    def _said(self, argument: Any) -> bool:
        values = list(islice(_values(argument), _MAX_VALUES + 1))
        return len(values) <= _MAX_VALUES and all(map(self._value_said, values))

    def _value_said(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, (str, int, float)):
            return False
        if isinstance(value, float):
            spellings = {repr(value), repr(value).removesuffix(".0")}
            return any(
                map(self._holds, spellings | {f"{value:.2f}"} if round(value, 2) == value else spellings)
            )
        return self._holds("".join(texts(value)))

    def _link_said(self, link: str) -> bool:
        bare = link.removeprefix("https://").removeprefix("http://").removesuffix("/")
        return self._holds(bare) or self._holds(bare + "/")

    def _holds(self, words: str) -> bool:
        if not words.strip() or "\0" in words:
            return False
        return self._short.holds(data := _utf8(words)) or self._long.holds(data)
