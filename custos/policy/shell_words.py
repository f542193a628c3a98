"""Single words, with their quotes removed as bash removes them."""

import re

from msgspec import Struct

# One piece of a word that holds no substitution: bare text, an escape, or either kind of quotes.
_BARE = r"""[^ \t\n|&;()<>'"\\$`]"""
_IN_QUOTES = r"""(?:[^"\\$`]|\\.|\$(?=[" ]))*"""
_PIECE = re.compile(rf"""({_BARE}+)|\\(.)|'([^']*)'|"({_IN_QUOTES})\"""", re.DOTALL)
_WORD = re.compile(rf"""(?:{_BARE}|\\.|'[^']*'|"{_IN_QUOTES}")+""", re.DOTALL)
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:\n|([$`"\\]))')
_EXPANDS = re.compile(r"[*?\[]|\{(?!\}$)|(?:^|(?<=[=:]))~")


class Word(Struct, frozen=True):
    """An argument. If it is not literal, `text` is only what its expansions are known to start with."""

    text: str
    is_literal: bool = True
    #: For `~/` and then literal text, that text.
    in_home: str = ""


def _unquoted(piece: re.Match[str]) -> str:
    bare, escaped, single, double = piece.groups()
    if double is not None:
        return _ESCAPE_IN_QUOTES.sub(r"\1", double)
    return "" if escaped == "\n" else bare or escaped or single


def split_words(pattern: str) -> list[str] | None:
    """The words of a policy's pattern, or None if it is more than words."""
    if _WORD.sub("", pattern).strip(" \t"):
        return None
    return ["".join(map(_unquoted, _PIECE.finditer(word[0]))) for word in _WORD.finditer(pattern)]


def read_word(source: str) -> Word | None:
    """None if `source` holds a substitution, or is not one word."""
    if not _WORD.fullmatch(source):
        return None
    if source.startswith("~/") and (rest := read_word(source[1:])) and rest.is_literal:
        return Word("", False, rest.text)
    text = ""
    for piece in _PIECE.finditer(source):
        expands = piece[1] and _EXPANDS.search(source, piece.start(), min(piece.end() + 1, len(source)))
        if expands and expands.start() < piece.end():
            return Word(text + source[piece.start() : expands.start()], False)
        text += _unquoted(piece)
    return Word(text)
