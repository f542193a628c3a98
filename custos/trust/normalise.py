"""Text reduced to one spelling, so that a disguise does not change what a pattern sees."""

import re
import string
import unicodedata
from functools import cache, lru_cache

# Most text has few distinct non-ASCII characters in any one stretch, and each costs one pass over it.
_STRETCH = 16384
_MANY_DISTINCT = 48
_DENSE = 1024

_ASCII = bytes(range(128))
_LOWER = bytes.maketrans(
    f"{string.ascii_uppercase}\r\v\f".encode(), f"{string.ascii_lowercase}\n\n\n".encode()
)
_SPACES_AND_CONTROLS = bytes([*range(10), *range(14, 33), 127])

_TAGS = range(0xE0020, 0xE007F)
_BLANKS = "\u115f\u1160\u2800\u3164\uffa0"
_PUNCTUATION = dict(zip("‘’“”‐‑–—｜▁‹›〈〉⟨⟩【】\x85\u2028\u2029", "''\"\"----|_<><><>[]\n\n\n", strict=True))
# Cyrillic and Greek letters that are drawn like Latin ones.
_LOOKALIKES = str.maketrans(
    "аеорсухіјѕԁһАВЕКМНОРСТХУІЈЅοαινρυΑΒΕΖΗΙΚΜΝΟΡΤΥΧ", "aeopcyxijsdhabekmhopctxyijsoaivpuabezhikmnoptyx"
)
_LOOKALIKE_LETTERS = frozenset(map(chr, _LOOKALIKES))
_ZERO_WIDTH = "\u180e\u200b-\u200d\u2060-\u2064\u206a-\u206f\ufeff\u3164\uffa0"


def normalise(text: str) -> tuple[bytes, bool]:
    """`text` as lower-case UTF-8 with no spaces, accents or invisible characters; and whether it hides text.

    Line breaks stay. Full-width and styled letters become plain ones, and tag characters are spelt out.
    """
    if text.isascii():
        return text.encode().translate(_LOWER, _SPACES_AND_CONTROLS), False
    pieces, hidden = [], False
    for start in range(0, len(text), _STRETCH):
        stretch = text[start : start + _STRETCH]
        if not stretch.isascii():
            rare = _rare_characters(stretch.encode(errors="ignore"))
            if not hidden and _may_hide().search("".join(rare)):
                hidden = _hides_text(text, start)
            stretch = _folded(stretch, rare)
        pieces.append(stretch.encode(errors="ignore").translate(_LOWER, _SPACES_AND_CONTROLS))
    return b"".join(pieces), hidden


def _rare_characters(data: bytes) -> set[str]:
    """The non-ASCII characters that may need folding. Look-alike letters count only beside Latin ones."""
    rare = data.translate(None, _ASCII).decode()
    if len(rare) > _DENSE:
        found = set(_other_scripts().sub("", rare))
        return (
            found | {char for char in _LOOKALIKE_LETTERS if char in rare} if _mixes_scripts(data) else found
        )
    found = set(rare)
    return (
        found if found.isdisjoint(_LOOKALIKE_LETTERS) or _mixes_scripts(data) else found - _LOOKALIKE_LETTERS
    )


@cache
def _other_scripts() -> re.Pattern[str]:
    """Letters of Greek, Cyrillic, Hebrew, Arabic, Devanagari, Thai, kana, Chinese and Korean."""
    return re.compile(
        "[\u0386-\u03ce\u0400-\u0481\u05d0-\u05ea\u0620-\u064a\u0904-\u0939\u0e01-\u0e30"
        "\u3041-\u3096\u30a1-\u30ff\u4e00-\u9fff\uac00-\ud7a3]+"
    )


def _folded(stretch: str, rare: set[str]) -> str:
    changes = {char: plain for char in rare if (plain := _plain(char)) is not None}
    if len(changes) > _MANY_DISTINCT:
        return stretch.translate({ord(char): plain for char, plain in changes.items()})
    for char, plain in changes.items():
        stretch = stretch.replace(char, plain)
    return stretch


@lru_cache(maxsize=16384)
def _plain(char: str) -> str | None:
    """The ASCII that `char` stands for (nothing, if it is invisible), or None if it is itself."""
    if ord(char) in _TAGS:
        return chr(ord(char) - 0xE0000)
    if char in _PUNCTUATION:
        return _PUNCTUATION[char]
    if char in _LOOKALIKE_LETTERS:
        return char.translate(_LOOKALIKES)
    if char in _BLANKS:
        return ""
    parts = unicodedata.normalize("NFKD", char)
    plain = "".join(part for part in parts if unicodedata.category(part) not in ("Mn", "Me", "Cf", "Cc"))
    return plain if plain.isascii() else None


_SCRIPT_OF_BYTE = bytes(
    ord("L") if chr(byte) in string.ascii_letters else ord("C") if 0xCE <= byte <= 0xD4 else ord(".")
    for byte in range(256)
)


def _mixes_scripts(data: bytes) -> bool:
    """Whether a Latin letter touches a Greek or Cyrillic one, which begins with a byte from CE to D4."""
    scripts = data.translate(_SCRIPT_OF_BYTE)
    return b"LC" in scripts or b"C.L" in scripts


@cache
def _may_hide() -> re.Pattern[str]:
    return re.compile(f"[{_ZERO_WIDTH}\u202d\u202e\ufe00-\ufe0d\U000e0000-\U000e01ef]")


@cache
def _hiding() -> re.Pattern[str]:
    """Matches at a character of `_may_hide` that has no ordinary job where it stands."""
    latin = "[0-9A-Za-z]"
    return re.compile(
        # Inside a Latin word, or (but for joiners and byte-order marks) at its edge within a line.
        f"(?<={latin})[{_ZERO_WIDTH}]+{latin}"
        f"|(?<={latin})[\u200b\u2060-\u2064](?![\r\n])|[\u200b\u2060-\u2064]{latin}"
        # A run long enough to spell something.
        f"|[{_ZERO_WIDTH}]{{4}}|[\ufe00-\ufe0f\U000e0100-\U000e01ef]{{3}}"
        # Latin text shown backwards.
        "|\u202e[^\u0590-\u08ff\u202c\n]{0,40}[A-Za-z]"
        # Tag characters, but for the few that follow a black flag to name a region.
        "|(?<![\U0001f3f4\U000e0020-\U000e007e])[\U000e0020-\U000e007e]|[\U000e0020-\U000e007e]{8}"
    )


def _hides_text(text: str, start: int) -> bool:
    hiding = _hiding().match
    return any(hiding(text, found.start()) for found in _may_hide().finditer(text, start, start + _STRETCH))
