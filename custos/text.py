"""Other people's text, made safe to look at."""

import re

# Controls (but tab and line feed), format and direction marks, odd spaces, fillers, selectors and tags.
_HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\xa0\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2000-\u200f"
    "\u2028-\u202f\u205f-\u206f\u2800\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


def visible(value: object) -> str:
    """`value` as text, with each invisible or direction-changing character spelt out, as `⟨U+202E⟩`."""
    return _HIDDEN.sub(lambda found: f"⟨U+{ord(found[0]):04X}⟩", str(value))


def one_line(value: object) -> str:
    """`visible`, for a terminal row, a header or a subject: line feeds and tabs are spelt out too."""
    return visible(value).replace("\n", "⟨U+000A⟩").replace("\t", "⟨U+0009⟩")
