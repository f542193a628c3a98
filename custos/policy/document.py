"""A policy's bytes as plain data, and the line and column of any place in them.

libyaml parses; scalars are read here by YAML 1.2's core schema, so `NO` and dates stay text.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NoReturn

from custos.errors import InvalidInput
from custos.policy.problems import MAX_PROBLEMS, Fault, Place, PolicyError, Problem, quoted
from custos.protocol import strictjson

MAX_POLICY_BYTES = 2**20

_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<whole>[-+]?[0-9]+)|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<real>[-+]?(?:\.[0-9]+|[0-9]++(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|[-+]?\.(?:inf|Inf|INF|nan|NaN|NAN)"
)
# Controls, and what libyaml takes for a line break though YAML 1.2 and editors do not.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_ODD_SPACE = "\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff"
_PASTED = re.compile(f"^[“”„‘’{_ODD_SPACE}]|[{_ODD_SPACE}]$")
_ODD_SYNTAX = re.compile(f"(?:^ *-?|:)[{_ODD_SPACE}]", re.MULTILINE)
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")

Position = tuple[int, int]


class Document:
    """One source file."""

    def __init__(self, name: str, source: bytes) -> None:
        self.name = name
        self.source = source
        #: Known once it is read: roughly its size with aliases written out.
        self.expanded_size = 0

    def read(self) -> Any:
        if len(self.source) > MAX_POLICY_BYTES:
            self._refuse("the policy is larger than 1 MiB", (1, 1), "use globs and lists to merge rules")
        if self._is_json:
            try:
                return strictjson.loads(self.source)
            except InvalidInput as error:
                # Bad syntax may be good YAML. For the other faults, YAML's parser can often give the line.
                if error.code != "invalid_json":
                    self._parse(self._for_locating, None)
                    self._refuse(str(error), (1, 1), "remove it")
        if found := _FORBIDDEN.search(self._text):
            message = f"the character U+{ord(found[0]):04X} is not allowed"
            self._refuse(message, _end_of(self._text[: found.start()]), "remove it, or write it as an escape")
        return self._parse(self._text, None)

    def problem(self, fault: Fault) -> Problem:
        place, on_key = fault.place, fault.on_key
        while place and (place, on_key) not in self._positions:
            place, on_key = place[:-1], False
        line, column = self._positions.get((place, on_key), (1, 1))
        return Problem(fault.message, line, column, fault.hint, self.name)

    def error(self, *faults: Fault) -> PolicyError:
        return PolicyError([self.problem(_naming_its_key(fault)) for fault in faults[:MAX_PROBLEMS]])

    @cached_property
    def _text(self) -> str:
        try:
            return self.source.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode()
            self._refuse("the file is not UTF-8", _end_of(before), "save it as UTF-8")

    @property
    def _is_json(self) -> bool:
        return self._text.lstrip().startswith("{")

    @cached_property
    def _positions(self) -> dict[tuple[Place, bool], Position]:
        """Worked out only when there is something to report."""
        positions: dict[tuple[Place, bool], Position] = {}
        with suppress(PolicyError):
            self._parse(self._for_locating, positions)
        return positions

    @property
    def _for_locating(self) -> str:
        """libyaml refuses JSON's escaped surrogates and some of its characters. Stand-ins are as long."""
        if not self._is_json:
            return self._text
        return _FORBIDDEN.sub("_", re.sub(r"\\u[dD]", r"\\u0", self._text))

    def _parse(self, text: str, positions: dict[tuple[Place, bool], Position] | None) -> Any:
        import yaml

        builder = _Builder(yaml.parse(text, yaml.CBaseLoader), positions)
        try:
            data = builder.document()
            self.expanded_size = builder.size
            return data
        except _Unreadable as error:
            self._refuse(*error.args)
        except yaml.MarkedYAMLError as error:
            if found := _ODD_SYNTAX.search(text):
                message = f"invalid YAML: U+{ord(found[0][-1]):04X} stands for a space"
                self._refuse(message, _end_of(text[: found.end() - 1]), "retype it as a plain space")
            mark = error.problem_mark
            line, column = (mark.line, mark.column) if mark else (0, 0)
            hint = _syntax_hint("".join(re.split(r"\r\n?|\n", text)[line : line + 1]), self._is_json)
            language = "JSON" if self._is_json else "YAML"
            self._refuse(f"invalid {language}: {error.problem}", (line + 1, column + 1), hint)

    def _refuse(self, message: str, position: Position, hint: str) -> NoReturn:
        raise PolicyError([Problem(message, *position, hint, self.name)]) from None


def _syntax_hint(line: str, is_json: bool) -> str:
    if line.startswith("```"):
        return "remove the Markdown fence"
    if is_json:
        return "check the commas, quotes and brackets; JSON has no comments"
    if "\t" in line:
        return "indent YAML with spaces, not tabs"
    return "check the indentation and brackets; quote text that starts with * or @ or holds `: `"


def _naming_its_key(fault: Fault) -> Fault:
    key = next((step for step in reversed(fault.place) if isinstance(step, str)), None)
    if fault.on_key or key is None:
        return fault
    return Fault(f"{quoted(key)}: {fault.message}", fault.hint, fault.place)


def _end_of(text: str) -> Position:
    return text.count("\n") + 1, len(text) - text.rfind("\n")


def _start(event: Any) -> Position:
    return event.start_mark.line + 1, event.start_mark.column + 1


class _Unreadable(Exception):
    def __init__(self, message: str, event: Any, hint: str) -> None:
        super().__init__(message, _start(event), hint)


class _Builder:
    """Turns parser events into data, counting what aliases would expand to without expanding them."""

    def __init__(self, events: Iterator[Any], positions: dict[tuple[Place, bool], Position] | None) -> None:
        self.events = events
        self.positions = positions
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.size = 0
        self.deepest = 0

    def document(self) -> Any:
        documents: list[Any] = []
        for event in self.events:
            if type(event).__name__ == "DocumentStartEvent":
                value = self.value(next(self.events), ())
                if value is not None and documents:
                    raise _Unreadable("the file holds a second document", event, "remove the `---`")
                documents += [] if value is None else [value]
        return documents[0] if documents else None

    def value(self, event: Any, place: Place) -> Any:
        kind = type(event).__name__
        if self.positions is not None:
            self.positions[place, False] = _start(event)
        if kind == "AliasEvent":
            return self.alias(event, place)
        if event.tag and not (kind == "ScalarEvent" and event.tag in _TEXT_TAGS):
            raise _Unreadable(f"the tag {quoted(event.tag)} is not supported", event, "remove or quote it")
        size, deepest = self.size, self.deepest
        self.deepest = 0
        self.grow(1, len(place), event)
        if kind == "ScalarEvent":
            self.size += len(event.value)
            value = event.value if event.style or event.tag else _plain(event)
        else:
            value = self.mapping(place) if kind == "MappingStartEvent" else self.sequence(place)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - size, self.deepest - len(place)
        self.deepest = max(deepest, self.deepest)
        return value

    def grow(self, size: int, depth: int, event: Any) -> None:
        self.size += size
        self.deepest = max(self.deepest, depth)
        if depth > strictjson.MAX_DEPTH:
            raise _Unreadable(f"nesting is deeper than {strictjson.MAX_DEPTH} levels", event, "flatten it")
        if self.size > MAX_POLICY_BYTES:
            raise _Unreadable("aliases expand the policy past 1 MiB", event, "use fewer aliases")

    def alias(self, event: Any, place: Place) -> Any:
        if event.anchor not in self.anchors:
            raise _Unreadable(f"unknown alias {quoted('*' + event.anchor)}", event, "put a glob in quotes")
        value, size, height = self.anchors[event.anchor]
        self.grow(size, len(place) + height, event)
        return value

    def sequence(self, place: Place) -> list[Any]:
        items: list[Any] = []
        while type(event := next(self.events)).__name__ != "SequenceEndEvent":
            items.append(self.value(event, (*place, len(items))))
        return items

    def mapping(self, place: Place) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        while (kind := type(event := next(self.events)).__name__) != "MappingEndEvent":
            if kind != "ScalarEvent" or event.tag:
                raise _Unreadable("a key must be plain text", event, "put it in quotes")
            key = event.value
            if key in entries:
                raise _Unreadable(f"duplicate key {quoted(key)}", event, "keep one, or use `all_of`")
            if key == "<<" and not event.style:
                raise _Unreadable("YAML 1.2 has no merge key `<<`", event, "write the keys out")
            if self.positions is not None:
                self.positions[(*place, key), True] = _start(event)
            self.size += len(key)
            entries[key] = self.value(next(self.events), (*place, key))
        return entries


def _plain(event: Any) -> Any:
    text = event.value
    if text in _WORDS:
        return _WORDS[text]
    if not text.isascii() and _PASTED.search(text):
        # Pasted from a document, this would quietly match nothing.
        message = f"{quoted(text)} has a curly quote or an invisible space at its edge"
        raise _Unreadable(message, event, "retype it, or if it is meant, put it in straight quotes")
    number = _NUMBER.fullmatch(text)
    if not number:
        return text
    if len(text) <= 1000:
        if number.lastgroup in ("whole", "based"):
            return int(text, 10 if number.lastgroup == "whole" else 0)
        if number.lastgroup == "real" and math.isfinite(real := float(text)):
            return real
    raise _Unreadable(f"the number {quoted(text)} is out of range", event, "if it is text, put it in quotes")
