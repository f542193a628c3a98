"""Edits JSON that may hold comments and trailing commas, and keeps every byte that it does not change."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from custos.errors import InvalidInput

_COMMENT = r"//[^\n]*|/\*.*?\*/"
_GAP = re.compile(rf"(?:[\s\ufeff]|{_COMMENT})*+", re.DOTALL)
_scalar = json.JSONDecoder().raw_decode


@dataclass
class Node:
    """A value and its place in the text. A member of an object starts at its key."""

    start: int
    value_start: int
    key: str | None = None
    end: int = 0
    value: Any = None
    children: list["Node"] = field(default_factory=list)
    #: Where the comma after it is.
    comma: int | None = None

    def member(self, key: str) -> "Node | None":
        return next((child for child in reversed(self.children) if child.key == key), None)

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], "Node"]]:
        """Yield this value and the members inside it, each with the keys that lead to it."""
        yield path, self
        for child in self.children:
            if child.key is not None:
                yield from child.walk((*path, child.key))


def read_text(path: Path) -> str:
    """Return a file's text with its own line ends, or "" if there is no such file."""
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text") from None


def loads(text: str) -> Any:
    return parse(text).value


def parse(text: str) -> Node:
    try:
        root = _value(text, _skip(text, 0))
        if (end := _skip(text, root.end)) < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
    except (ValueError, RecursionError) as problem:
        raise InvalidInput(f"it is not valid JSON: {problem}") from None
    return root


def _skip(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _value(text: str, at: int) -> Node:
    node, close = Node(at, at), {"{": "}", "[": "]"}.get(text[at : at + 1])
    if close is None:
        node.value, node.end = _scalar(text, at)
        return node
    at = _skip(text, at + 1)
    while not text.startswith(close, at):
        if node.children and node.children[-1].comma is None:
            raise json.JSONDecodeError(f"Expecting ',' or '{close}'", text, at)
        node.children.append(child := _member(text, at) if close == "}" else _value(text, at))
        at = _skip(text, child.end)
        if text.startswith(",", at):
            child.comma, at = at, _skip(text, at + 1)
    children, node.end = node.children, at + 1
    node.value = (
        {each.key: each.value for each in children} if close == "}" else [each.value for each in children]
    )
    return node


def _member(text: str, start: int) -> Node:
    key, end = _scalar(text, start)
    if not isinstance(key, str) or not text.startswith(":", colon := _skip(text, end)):
        raise json.JSONDecodeError("Expecting a name and ':'", text, start)
    node = _value(text, _skip(text, colon + 1))
    node.start, node.key = start, key
    return node


def append(text: str, parent: Node, value: Any, key: str | None = None) -> str:
    """Add a last item to an array, or with `key` a last member to an object, in the file's own layout."""
    newline = "\r\n" if "\r\n" in text else "\n"
    step = found[1] if (found := re.search(r'^([ \t]+)"', text, re.MULTILINE)) else "  "
    margin = re.split(r"[^ \t]", text[text.rfind("\n", 0, parent.start) + 1 :], maxsplit=1)[0]
    item = ("" if key is None else f"{json.dumps(key)}: ") + json.dumps(
        value, indent=step, ensure_ascii=False
    )
    item = f"\n{item}".replace("\n", newline + margin + step)
    # The item goes after any comment that ends the container.
    at = len(text[: parent.end - 1].rstrip())
    if not parent.children:
        return text[:at] + item + ("" if "\n" in text[at : parent.end] else newline + margin) + text[at:]
    last = parent.children[-1]
    if last.comma is not None:
        return f"{text[:at]}{item},{text[at:]}"
    return f"{text[: last.end]},{text[last.end : at]}{item}{text[at:]}"


def remove(text: str, parent: Node, child: Node) -> str:
    """Remove an item or a member, with its comma and the space before it. This undoes `append`."""
    start, index = len(text[: child.start].rstrip()), parent.children.index(child)
    comma = parent.children[index - 1].comma if child.comma is None and index else child.comma
    # What follows on the same line must not slide into a comment that ends the line before.
    follows_comment = re.search(r"//[^\n\"]*\Z", text[:start]) is not None
    if follows_comment and not re.match(r"[ \t,]*\r?\n", text[child.end :]):
        start = child.start
    cuts = [(start, child.end)] + ([] if comma is None else [(comma, comma + 1)])
    for first, last in sorted(cuts, reverse=True):
        text = text[:first] + text[last:]
    return text
