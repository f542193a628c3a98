"""What is wrong with a policy, and where."""

from collections.abc import Iterable

from msgspec import Struct

from custos.errors import InvalidInput
from custos.text import one_line

#: The keys and list positions that lead from the top of a file to one value.
Place = tuple[str | int, ...]

MAX_PROBLEMS = 50


class Problem(Struct, frozen=True):
    """An error or a warning. Lines and columns count from 1."""

    message: str
    line: int = 1
    column: int = 1
    hint: str = ""
    source: str = "policy"

    def __str__(self) -> str:
        hint = f" ({self.hint})" if self.hint else ""
        return one_line(f"{self.source}:{self.line}:{self.column}: {self.message}{hint}")


class PolicyError(InvalidInput):
    """A policy was refused."""

    code = "invalid_policy"

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class Fault(Struct):
    """A problem that has a place but no line yet. `on_key` points at the key, not its value."""

    message: str
    hint: str = ""
    place: Place = ()
    on_key: bool = False


class Refused(Exception):
    """Carries faults up through the readers, each of which adds its step to their places."""

    def __init__(self, *faults: Fault) -> None:
        self.faults = faults

    def under(self, *steps: str | int) -> list[Fault]:
        return [Fault(f.message, f.hint, (*steps, *f.place), f.on_key) for f in self.faults]


def refuse(message: str, hint: str = "", *place: str | int) -> Refused:
    return Refused(Fault(message, hint, place))


def quoted(text: str) -> str:
    return f"`{text}`" if len(text) <= 60 else f"`{text[:57]}...`"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A hint for a word that is none of `known`."""
    from difflib import get_close_matches

    choices = list(known)
    close = get_close_matches(word[:60].lower(), choices, n=1)
    return f"did you mean `{close[0]}`?" if close else f"use one of: {', '.join(choices)}"
