"""The condition `after`: how it asks about a session's earlier calls, and when two values are the same."""

import re
from collections.abc import Sequence
from typing import Any

from custos.policy.conditions import After
from custos.policy.facts import BLOCKED, Facts, Path, getter
from custos.policy.spellings import fold_case, tidy_path
from custos.policy.truth import Judge, Truth
from custos.protocol.canonical import canonical, sha256

_NUMBER = re.compile(r"[+-]?[0-9]{1,40}(?:\.[0-9]{0,40})?")


class UnknownHistory:
    """Stands for a history that is not at hand. A verdict for which it was `asked` may be wrong."""

    asked = False

    def __call__(self, name: str, values: list[str], within: float | None) -> bool:
        self.asked = True
        return False


def folded(value: Any) -> str:
    """Return one text for `7`, `7.0` and `"7"`, for either case, and for the spellings of a path."""
    if type(value) is not str:
        return fold_case(canonical(value).decode())
    text = fold_case(value.strip())
    if _NUMBER.fullmatch(text):  # A tool that takes a number may read `"07"` and `"7.0"` as 7.
        whole, _, part = text.lstrip("+-").partition(".")
        text = f"{'-' * (text[0] == '-')}{int(whole)}.{part}".rstrip("0").rstrip(".")
        return "0" if text == "-0" else text
    return (tidy_path(text).rstrip("/") or "/") if text[:1] == "/" else text


class Compared:
    """Reads one side of `same`. Values must be equal to permit, and need only be alike to restrict."""

    def __init__(self, paths: Sequence[Path], permits: bool) -> None:
        self._getters = [(".".join(path), getter(path)) for path in paths]
        self._text = (lambda value: canonical(value).decode()) if permits else folded

    def values(self, facts: Facts) -> list[str] | str:
        """Return the values as texts, or else what was expected."""
        found = []
        for name, get in self._getters:
            if (value := get(facts)) is None or value is BLOCKED:
                return f"{name}: expected a value"
            found.append(self._text(value))
        return found


def subject(after: After, permits: bool, negated: bool) -> str:
    """Name the earlier calls that a clause asks about. Other rules and later versions get the same name."""
    return sha256(repr((after.when, [path for path, _ in after.same], permits, negated)).encode())[-24:]


def after_judge(after: After, permits: bool, negated: bool) -> Judge:
    name, compared = subject(after, permits, negated), Compared([own for _, own in after.same], permits)

    def judge(facts: Facts) -> Truth:
        if not facts.call.session:
            return "after: expected a call with a session"
        if facts.history is None:
            return "after: expected a gate that keeps the session's history"
        values = compared.values(facts)
        return values if isinstance(values, str) else facts.history(name, values, after.within)

    return judge
