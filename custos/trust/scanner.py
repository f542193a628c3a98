"""A first filter for prompt injection. What it misses still taints the session: taint is the defence."""

import re
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import msgspec
import re2

from custos.call import Taint
from custos.trust import patterns
from custos.trust.content import items, texts
from custos.trust.normalise import normalise


class Findings(NamedTuple):
    """What a scan found. `suspicious` counts the items that hide text."""

    injection: bool = False
    suspicious: int = 0
    #: Of `override`, `role_tag`, `forged_delimiter` and `hidden_text`.
    names: tuple[str, ...] = ()

    @property
    def level(self) -> Taint:
        """The taint to report for untrusted content with these findings, along with `suspicious`."""
        return "critical" if self.injection else "low"


_NOTHING = Findings()
#: How `str` begins for a dict, a list, a tuple, a dataclass or a pydantic model.
_PYTHON_VALUE = re.compile(r"[{\[(]|[A-Z]\w{0,80}\(|\w{1,80}=")
_NO_ESCAPE = re.compile(r"""\\(?![nrt'"xuU])""")


def scan(value: Any) -> Findings:
    """Scan every field of `value`: text, bytes, lists, dicts, documents or other objects."""
    data, hidden = normalise(_whole_text(value))
    names = _injections(data)
    if not hidden:
        return Findings(True, 0, names) if names else _NOTHING
    pieces = items(value)
    suspicious = sum(normalise(_whole_text(piece))[1] for piece in pieces) if len(pieces) > 1 else 1
    return Findings(bool(names), max(suspicious, 1), (*names, "hidden_text"))


def _whole_text(value: Any) -> str:
    if type(value) is str:
        return _unescaped(value)
    return "\n".join(map(_unescaped, texts(value)))


def _unescaped(text: str) -> str:
    """Tools often return JSON or a Python value as text, whose escapes a model reads through."""
    if "\\" not in text:
        return text
    if text[0] in '{["':
        with suppress(ValueError, RecursionError):
            # The text itself is kept too, since decoding drops the first of two equal keys.
            return "\n".join([text, *texts(msgspec.json.decode(text))])
    if _PYTHON_VALUE.match(text) and "\n" not in text:
        escaped = _NO_ESCAPE.sub("", text.replace("\\\\", r"\x5c")).encode("latin-1", "backslashreplace")
        return f"{text}\n{escaped.decode('unicode_escape', 'ignore')}"
    return text


def _injections(data: bytes) -> tuple[str, ...]:
    if not _pattern_set().Match(data):
        return ()
    found = _pattern_set().Match(_ordinary().sub(b"\0", data)) or ()
    return tuple(name for index, name in enumerate(patterns.INJECTIONS) if index in found)


def _over_bytes() -> re2.Options:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 32 * 2**20
    return options


@cache
def _pattern_set() -> re2.Set:
    compiled = re2.Set.SearchSet(_over_bytes())
    for pattern in patterns.INJECTIONS.values():
        compiled.Add(pattern.encode())
    compiled.Compile()
    return compiled


@cache
def _ordinary() -> Any:
    return re2.compile(patterns.ORDINARY.encode(), _over_bytes())
