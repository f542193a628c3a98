"""Strings that may be paths or URLs: they are judged as written and as resolved, and both must agree."""

import posixpath
import re
from collections.abc import Callable, Iterable

from custos.policy.patterns import Matcher, glob
from custos.policy.truth import Judge, Truth

AMBIGUOUS = "expected a path that means the same once `.`, `..`, `~` and `//` are resolved"

_URL = re.compile(r"([^/]*://[^/?#]*)([^?#]*)(.*)", re.DOTALL)
# URL parsers drop these characters, and take a backslash for a slash.
_AS_BROWSERS_READ = str.maketrans("\\", "/", "\t\r\n")


def resolve_path(path: str) -> str:
    if path.startswith("~"):
        # A home folder's parent is unknown, so `..` must not cancel it.
        home, slash, rest = path.partition("/")
        return home + slash + resolve_path("./" + rest)
    resolved = posixpath.normpath(path)
    if resolved == ".":
        return ""
    if resolved.startswith("//"):
        resolved = resolved[1:]
    return resolved + "/" if path.endswith("/") and resolved != "/" else resolved


def resolve(text: str) -> str:
    url = _URL.match(text) if "://" in text else None
    if not url:
        return resolve_path(text)
    return url[1] + resolve_path(url[2].replace("%2e", ".").replace("%2E", ".")) + url[3]


def resolutions(value: str, resolver: Callable[[str], str] = resolve) -> tuple[str, ...]:
    """What `value` resolves to: a second way too, where Windows or a browser would find other dots in it."""
    if "\\" in value or not value.isprintable():
        other = value.translate(_AS_BROWSERS_READ) if _URL.match(value) else value.replace("\\", "/")
        if other != value and (".." in other or "%2e" in other.lower()):
            return resolver(value), resolver(other)
    return (resolver(value),)


def is_plain(value: str) -> bool:
    """A quick sign that resolving would change nothing."""
    return "/." not in value and "//" not in value and "\\" not in value and value[:1] not in ".~"


def climbs(resolved: str) -> bool:
    return resolved == ".." or resolved.startswith("../")


def leaves(resolved: str) -> bool:
    """Whether it may be anywhere on the disk."""
    return resolved.startswith("~") or climbs(resolved)


def resolve_prefix(operand: str) -> str:
    """The last segment of a prefix is unfinished, so `/home/a/.` still means dotfiles."""
    folder, slash, rest = operand.rpartition("/")
    return resolve(folder + slash) + rest if rest in (".", "..") else resolve(operand)


def prefix_judge(operand: str) -> Judge:
    return _both_ways(operand, resolve_prefix, lambda text: lambda value: value.startswith(text))


def glob_judge(operand: str) -> Judge:
    return _both_ways(operand, resolve, glob)


def _both_ways(operand: str, resolver: Callable[[str], str], matcher: Callable[[str], Matcher]) -> Judge:
    as_written = matcher(operand)
    if "/" not in operand:
        return as_written
    resolved = resolver(operand)
    unchanged = resolved == operand
    as_resolved = as_written if unchanged else matcher(resolved)
    absolute = operand.startswith("/")
    # `./` resolves to nothing, which a path that climbs out would match as well.
    stays_here = operand.startswith("./") and not climbs(resolved)

    def judge(value: str) -> Truth:
        truth = as_written(value)
        if unchanged and is_plain(value):
            return truth
        for reading in resolutions(value):
            if as_resolved(reading) != truth or (absolute and leaves(reading)):
                return AMBIGUOUS
            if stays_here and truth and climbs(reading):
                return AMBIGUOUS
        return truth

    return judge


def exact_judge(operands: Iterable[str]) -> Judge:
    written = frozenset(operands)
    resolved = frozenset(resolve(operand) for operand in written if "/" in operand)
    if not resolved:
        return written.__contains__
    absolute = any(operand.startswith("/") for operand in written)

    def judge(value: str) -> Truth:
        if value in written:
            return True
        doubtful = any(
            reading in resolved or (absolute and leaves(reading)) for reading in resolutions(value)
        )
        return AMBIGUOUS if doubtful else False

    return judge


def _origin(resolved: str) -> tuple[str, int]:
    """Where a path starts from, and how far it climbs. Only paths with one origin can be compared."""
    if resolved.startswith("/"):
        return "/", 0
    home = resolved.partition("/")[0] if resolved.startswith("~") else ""
    return home, f"/{resolved}/".replace("/", "//").count("/../")


def under_judge(folder: str) -> Judge:
    is_url = _URL.match(folder) is not None
    resolver = (lambda text: resolve(re.split("[?#]", text, maxsplit=1)[0])) if is_url else resolve_path
    resolved = resolver(folder)
    origin = _origin(resolved)
    inside = resolved.rstrip("/") + "/" if resolved else ""
    expected = (
        "expected an absolute path"
        if origin[0] == "/"
        else "expected a path that starts as the folder's does"
    )

    def judge(value: str) -> Truth:
        truths = set()
        for reading in (value,) if is_plain(value) else resolutions(value, resolver):
            if _origin(reading) != origin or (not is_url and value[:1] != "/" and is_elsewhere(value)):
                return expected
            truths.add((reading + "/").startswith(inside))
        return truths.pop() if len(truths) == 1 else AMBIGUOUS

    return judge


def is_elsewhere(value: str) -> bool:
    """A URL, a drive or a share looks like a relative path and is none."""
    return value.startswith("\\") or ":" in value.partition("/")[0]
