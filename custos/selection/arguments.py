"""Optional scanning of a call's arguments, for prompt injection and for code that has no place in data."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import re2

from custos.errors import InvalidInput
from custos.trust.content import texts
from custos.trust.scanner import scan

Pattern = str | re.Pattern[str]

_patterns = {
    "process_call": r"\bos\.(?:system|popen|exec|spawn)|\bsubprocess\.(?:Popen|run|call|check_)",
    "dynamic_code": r"(?:^|[^\w.])(?:eval|exec|compile|__import__)\s*\(|\bgetattr\s*\(.*__\w+__",
    "unsafe_load": r"\b(?:(?:pickle|marshal)\.loads?|shelve\.open)\b",
    "forced_removal": r"\brm\s+(?:-[a-zA-Z]*(?:[rR][a-zA-Z]*f|f[a-zA-Z]*[rR])|-[rR]\s+-f|-f\s+-[rR])",
    "open_permissions": r"\bchmod\s+(?:-R\s+)?0?777\b",
    "path_traversal": r"(?:^|[^.])\.\.[/\\]",
    "pipe_to_shell": r"\b(?:curl|wget|base64)\s.*\|\s*(?:sudo\s+)?(?:ba|z|da)?sh\b",
    "shell_expansion": r"\$[({]",
}


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error:
        raise InvalidInput(f"{pattern!r} is not an RE2 pattern") from None


def _source(pattern: Pattern) -> str:
    if not isinstance(pattern, str):
        flags = "".join(
            letter for letter, flag in zip("ims", (re.I, re.M, re.S), strict=True) if pattern.flags & flag
        )
        pattern = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
    _compiled(pattern)
    return pattern


def add_pattern(name: str, pattern: Pattern) -> None:
    """Look for an RE2 pattern too, in this process."""
    _patterns[name] = _source(pattern)


def remove_pattern(name: str) -> bool:
    return _patterns.pop(name, None) is not None


def list_patterns() -> list[tuple[str, str]]:
    return list(_patterns.items())


def scan_arguments(
    arguments: Any, *, extra_patterns: Iterable[tuple[str, Pattern]] = (), exclude: Iterable[str] = ()
) -> list[dict[str, str]]:
    """A `{"name": …}` for each finding. Hidden text alone is not one."""
    data = "\n".join(texts(arguments)).encode(errors="replace")
    patterns = [*list_patterns(), *((name, _source(pattern)) for name, pattern in extra_patterns)]
    names = [name for name in scan(arguments).names if name != "hidden_text"]
    names += [name for name, pattern in patterns if _compiled(pattern).search(data)]
    skipped = set(exclude)
    return [{"name": name} for name in names if name not in skipped]
