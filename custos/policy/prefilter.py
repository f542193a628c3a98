"""One RE2 pass over a value that rules out most of the rules with a pattern on it."""

import re
from typing import Any

from custos.policy.conditions import Check
from custos.policy.facts import Facts, Path, getter
from custos.policy.paths import is_plain, leaves, resolutions, resolve, resolve_prefix
from custos.policy.patterns import escaped, glob_regex, re2_options
from custos.policy.spellings import ordinary_lines
from custos.policy.text_conditions import machine, readings, text_conditions

_MAX_MEMORY = 64 << 20
_ABOUT_THE_WHOLE_TEXT = re.compile(r"\\[Az]|\(\?[A-Za-z]*-")


def prefilter_regexes(check: Check) -> tuple[str, ...]:
    """Return regexes such that `check` is false on a string if none finds any reading of it."""
    found = list(_as_written(check))
    for condition in text_conditions(check, check.path) if found else ():
        if condition.op == "regex":
            found.append("(?i)" + condition.texts[0])
        elif condition.form == "path" and not all(text.startswith(("/", "~/")) for text in condition.texts):
            return ()  # what it matches depends on the tool's folder
        else:
            found += map(glob_regex, condition.folded_globs)
    return tuple(dict.fromkeys(found))


def _as_written(check: Check) -> tuple[str, ...]:
    op, operand = check.op, check.operand
    if op == "regex":
        return () if _ABOUT_THE_WHOLE_TEXT.search(operand) else (operand,)
    if op in ("contains", "suffix"):
        return ("(?s)" + escaped(operand) + ("$" if op == "suffix" else ""),)
    if op == "prefix":
        return (
            ("(?s)^" + escaped(operand),) if "/" not in operand or resolve_prefix(operand) == operand else ()
        )
    items = (operand,) if op == "eq" else operand if op in ("is", "in") else ()
    if not all(type(item) is str and ("/" not in item or resolve(item) == item) for item in items):
        return ()
    return tuple(glob_regex(item) if op == "is" else f"(?s)^{escaped(item)}$" for item in items)


class Prefilter:
    """Prefilters `checks`, which holds one check on `path` for each rule, by its position."""

    def __init__(self, path: Path, checks: dict[int, Check]) -> None:
        import re2

        regexes = {position: prefilter_regexes(check) for position, check in checks.items()}
        conditions = (found for check in checks.values() for found in text_conditions(check, path))
        #: One condition for each way of telling whether a value has other spellings.
        self._kinds = list(
            {(one.form, one.named_path, one.starts_a_folder): one for one in conditions}.values()
        )
        self._has_paths = any(one.form == "path" for one in self._kinds)
        self._get = getter(path)
        self._everything = list(regexes)
        self._owners = [position for position, patterns in regexes.items() for _ in patterns]
        self._set: Any = re2.Set.SearchSet(re2_options(_MAX_MEMORY))
        try:
            for patterns in regexes.values():
                for pattern in patterns:
                    self._set.Add("(?m)" + pattern)
            # A set that runs out of memory reports no match at all. This one always matches, so that shows.
            self._sentinel = self._set.Add("^")
            self._set.Compile()
        except re2.error:
            self._set = None

    def positions(self, facts: Facts) -> list[int]:
        value = self._get(facts)
        if value is None:
            return []
        if type(value) is not str or self._set is None:
            return self._everything
        if self._kinds and not facts.call.context and (lines := ordinary_lines(value)):
            return self._matching(lines)
        texts = {value} if is_plain(value) else {value, *resolutions(value)}
        if (len(texts) > 1 or value[:1] in ".~") and any(map(leaves, texts)):
            return self._everything
        if facts.call.context and self._kinds and machine(facts).links:
            return self._everything
        for kind in self._kinds:
            if kind.is_about(value, facts):
                spelt = readings(value, facts)
                if spelt.ending is not None and self._has_paths:
                    return self._everything
                texts.update(spelt.tidied, spelt.folded, spelt.names)
                break
        return self._matching("\n".join(texts))

    def _matching(self, lines: str) -> list[int]:
        # One pass costs less than one for each reading, so each is a line, and `^` and `$` are per line.
        matches = self._set.Match(lines.encode(errors="replace"))
        if not matches:
            return self._everything
        matches.remove(self._sentinel)
        if len(matches) == 1:
            return [self._owners[matches[0]]]
        return list(set(map(self._owners.__getitem__, matches)))
