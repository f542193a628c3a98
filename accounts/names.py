"""Names of users, groups, agents and tokens: any script, but nothing that can't be seen."""

import re
import unicodedata
from typing import Final

from custos.errors import InvalidInput
from custos.evidence.records import COMMAND_LINE
from custos.text import one_line

MAX_NAME = 150
#: Stands on the ledger for whoever asked for a password reset, which needs no sign-in.
VISITOR: Final = "(visitor)"
#: Stands on the ledger for the table that gives roles and groups by the provider's claims.
SINGLE_SIGN_ON: Final = "(single sign-on)"
# Persian and the Indic scripts spell ordinary words with joiners.
_JOINER_IN_A_WORD = re.compile("(?<=[\u0600-\u0dff])[\u200c\u200d]")


def clean_name(text: str, what: str) -> str:
    """`text` as it is stored. `what` begins the error's message, as in "A user's name"."""
    # An ideographic or no-break space is what some keyboards give for the space bar.
    name = re.sub("[ \xa0\u3000]+", " ", unicodedata.normalize("NFC", text)).strip()
    if not name:
        raise InvalidInput(f"{what} can't be empty.")
    if len(name) > MAX_NAME:
        raise InvalidInput(f"{what} can have at most {MAX_NAME} characters.")
    bare = _JOINER_IN_A_WORD.sub("", name)
    if one_line(bare) != bare:
        raise InvalidInput(f"{what} can't hold invisible or control characters: {one_line(name)}")
    if folded(name).startswith("("):
        raise InvalidInput(f"{what} can't start with “(”, which the ledger reserves, as in {COMMAND_LINE}.")
    return name


def folded(name: str) -> str:
    """What two users' names must differ in: not case, width or spacing alone."""
    plain = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    return " ".join(_JOINER_IN_A_WORD.sub("", plain).split())
