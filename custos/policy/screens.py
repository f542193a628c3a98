"""One RE2 pass over a value that rules out most of the rules with a pattern on it."""

from typing import Any

from custos.policy.conditions import Check
from custos.policy.facts import Facts, Path, getter
from custos.policy.paths import is_plain, leaves, readings, resolve, resolve_prefix
from custos.policy.patterns import escaped, glob_regex, re2_options

_MAX_MEMORY = 64 << 20


def screening_regexes(check: Check) -> tuple[str, ...]:
    """Regexes such that `check` is false on a string if none finds it, as written or as resolved."""
    op, operand = check.op, check.operand
    if op == "regex":
        return (operand,)
    if op in ("contains", "suffix"):
        return (escaped(operand) + ("$" if op == "suffix" else ""),)
    if op == "prefix":
        return ("^" + escaped(operand),) if "/" not in operand or resolve_prefix(operand) == operand else ()
    items = (operand,) if op == "eq" else operand if op in ("is", "in") else ()
    if not all(type(item) is str and ("/" not in item or resolve(item) == item) for item in items):
        return ()
    return tuple(glob_regex(item) if op == "is" else f"^{escaped(item)}$" for item in items)


class Screen:
    """`regexes` holds, by position, the screening regexes of each rule's check on `path`."""

    def __init__(self, path: Path, regexes: dict[int, tuple[str, ...]]) -> None:
        import re2

        self._get = getter(path)
        self._everything = list(regexes)
        self._owners = [position for position, patterns in regexes.items() for _ in patterns]
        self._set: Any = re2.Set.SearchSet(re2_options(_MAX_MEMORY))
        try:
            for patterns in regexes.values():
                for pattern in patterns:
                    self._set.Add(pattern)
            # A set that runs out of memory reports no match at all. This one always matches, so that shows.
            self._witness = self._set.Add("^")
            self._set.Compile()
        except re2.error:
            self._set = None

    def positions(self, facts: Facts) -> list[int]:
        value = self._get(facts)
        if value is None:
            return []
        if type(value) is not str or self._set is None:
            return self._everything
        found: set[int] = set()
        for text in (value,) if is_plain(value) else {value, *readings(value)}:
            matches = self._set.Match(text.encode(errors="replace"))
            if not matches or leaves(text):
                return self._everything
            matches.remove(self._witness)
            found.update(map(self._owners.__getitem__, matches))
        return list(found)
