"""What the doctor's checks say."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warn", "FAIL"]
    text: str


Findings = Iterator[Finding]
#: It may also raise, which counts as a failure.
Check = Callable[[], Findings]


def ok(text: str) -> Finding:
    return Finding("ok", text)


def warning(text: str) -> Finding:
    return Finding("warn", text)


def failure(text: str) -> Finding:
    return Finding("FAIL", text)
