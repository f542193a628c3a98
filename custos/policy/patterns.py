"""Globs and regular expressions. All take time linear in the value."""

from collections.abc import Callable
from functools import cache
from typing import Any

from custos.policy.problems import quoted, refuse
from custos.policy.shapes import STRING

Matcher = Callable[[str], bool]


def is_glob(text: object) -> bool:
    return isinstance(text, str) and ("*" in text or "?" in text)


def glob_head(pattern: str) -> str:
    """What every match starts with."""
    return pattern.partition("*")[0].partition("?")[0]


def checked_glob(value: Any) -> Any:
    if is_glob(value) and "[" in value:
        raise refuse(
            f"the glob {quoted(value)} holds `[`",
            "globs have only * and ?; `regex` has character classes, and `eq` compares literally",
        )
    if is_glob(value) and "?" in value:
        _checked_regex(glob_regex(value))
    return value


def glob(pattern: str) -> Matcher:
    if "?" in pattern:
        return regex(glob_regex(pattern))
    if "*" not in pattern:
        return lambda value: value == pattern
    head, *middle, tail = pattern.split("*")
    if not middle and not tail:
        return lambda value: value.startswith(head)

    def matches(value: str) -> bool:
        start, end = len(head), len(value) - len(tail)
        if start > end or not value.startswith(head) or not value.endswith(tail):
            return False
        for part in middle:
            start = value.find(part, start, end)
            if start < 0:
                return False
            start += len(part)
        return True

    return matches


def escaped(text: str) -> str:
    return "".join(c if c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)


def glob_regex(pattern: str) -> str:
    body = "".join({"*": ".*", "?": "."}.get(c) or escaped(c) for c in pattern.strip("*"))
    return ("(?s)" if pattern.startswith("*") else "(?s)^") + body + ("" if pattern.endswith("*") else "$")


@cache
def re2_options(max_mem: int = 8 << 20) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = max_mem
    return options


def regex(pattern: str) -> Matcher:
    """An unanchored RE2 search."""
    import re2

    search = re2.compile(pattern.encode(), re2_options()).search
    return lambda value: search(value.encode()) is not None


def _checked_regex(pattern: str) -> str:
    import re2

    try:
        regex(pattern)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")[:200]
        raise refuse(f"bad regex: {cause}", "the syntax is RE2's: no lookaround or backreferences") from None
    return pattern


GLOB = STRING.then(checked_glob)
REGEX = STRING.then(_checked_regex)
