"""Edits of one rule or test in a policy's text, which leave the comments and the layout of the rest."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any

import yaml

from custos.errors import InvalidInput
from custos.text import one_line

_PLAIN = re.compile(r"[A-Za-z_][\w.*/-]*(?: [\w.*/-]+)*", re.ASCII)
_KEYWORDS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}
UNUSUAL_LAYOUT = "The editor can't do this in text that is laid out this way. Make the change in the text."

#: Where a stretch of text starts and ends, and what takes its place.
Replacement = tuple[int, int, str]


@dataclass
class _Node:
    """Where a YAML value stands. A mapping's children are its keys and values in turn."""

    start: int
    end: int
    column: int
    text: str | None = None
    flow: bool = False
    anchor: str | None = None
    is_alias: bool = False
    children: list["_Node"] = field(default_factory=list)

    def entry(self, key: str) -> tuple["_Node", "_Node"] | None:
        pairs = zip(self.children[::2], self.children[1::2], strict=False)
        return next((pair for pair in pairs if pair[0].text == key), None)


def is_same(first: Any, second: Any) -> bool:
    """Compare plain data. Unlike `==`, this tells 1 from true."""
    return json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)


def insert(text: str, section: str, entry: dict[str, Any], index: int) -> str:
    """Return `text` with `entry` at this index of the list `section`, which is begun if need be."""
    root = _outline(text)
    found = root.entry(section)
    if found is None:
        if root.flow:
            return _into_flow(text, root, len(root.children), f'"{section}": [{_json(entry)}]')
        lines = f"{' ' * root.column}{section}:\n{_block(entry, root.column + 2)}"
        return _new_lines(text, root.end, lines, root.column)
    key, items = found
    if not items.children and not root.flow:
        emptied = text[: items.start].rstrip(" ") + text[items.end :] if items.flow else text
        return _new_lines(emptied, key.end, _block(entry, key.column + 2), len(text))
    if items.flow:
        return _into_flow(text, items, index, _json(entry))
    previous = items.children[index - 1] if index else key
    return _new_lines(text, previous.end, _block(entry, items.column), items.column)


def move(text: str, section: str, index: int, to: int) -> str:
    """Return `text` with an entry, and the comments above it, at another index."""
    if index == to:
        return text
    text = _ending_its_line(text)
    spans = _spans(text, *_section(text, section))
    bodies = [text[start:end] for start, end in spans]
    bodies.insert(to, bodies.pop(index))
    return _replaced(text, [(*span, body) for span, body in zip(spans, bodies, strict=True)])


def remove(text: str, section: str, index: int) -> str:
    text = _ending_its_line(text)
    key, items = _section(text, section)
    spans = _spans(text, key, items)
    if len(spans) == 1:
        return text[: key.end] + ": []" + (text[items.end :] if items.flow else "\n" + text[spans[0][1] :])
    start, end = (spans[index - 1][1], spans[index][1]) if index else (spans[0][0], spans[1][0])
    return text[:start] + text[end:]


def change(text: str, section: str, index: int, old: dict[str, Any], new: dict[str, Any]) -> str:
    """Return `text` with an entry changed from `old` to `new`. The lines of unchanged keys stay."""
    if is_same(old, new):
        return text
    text = _ending_its_line(text)
    items = _section(text, section)[1]
    node = items.children[index]
    if _is_changed_by_key(node, old, new):
        return _replaced(text, _key_changes(text, node, old, new))
    return _replaced(text, [(node.start, _last(text, node), (_json if items.flow else _inline)(new))])


def without_aliases(text: str, data: dict[str, Any], section: str, index: int) -> str:
    """Return `text` with the value written out for each alias of an anchor that this entry has or uses."""
    entry = _section(text, section)[1].children[index]
    names = {node.anchor for node, _ in _walk(entry, data[section][index])}
    aliases = (pair for pair in _walk(_outline(text), data) if pair[0].is_alias and pair[0].anchor in names)
    return _replaced(text, [(node.start, node.end, _inline(value)) for node, value in aliases])


def with_id(text: str, name: str) -> str:
    """`text`, which has an `id`, under another."""
    entry = _outline(text).entry("id")
    return text if entry is None else text[: entry[1].start] + _inline(name) + text[entry[1].end :]


def _section(text: str, section: str) -> tuple[_Node, _Node]:
    found = _outline(text).entry(section)
    if found is None or not found[1].children:
        raise InvalidInput(UNUSUAL_LAYOUT)
    return found


def _walk(node: _Node, value: Any) -> Iterator[tuple[_Node, Any]]:
    """Yield each node with the value that it stands for."""
    yield node, value
    if node.children:
        inner = chain(*value.items()) if isinstance(value, dict) else value
        for child, part in zip(node.children, inner, strict=True):
            yield from _walk(child, part)


def _spans(text: str, key: _Node, items: _Node) -> list[tuple[int, int]]:
    """Return where each entry stands. In a block that is whole lines, from the comments above it."""
    if items.flow:
        return [(child.start, child.end) for child in items.children]
    bounds = [_next_line(text, node.end, items.column) for node in (key, *items.children)]
    return [(end - len(re.sub(r"\A(?: *\n)+", "", text[start:end])), end) for start, end in pairwise(bounds)]


def _is_changed_by_key(node: _Node, old: Any, new: Any) -> bool:
    """The first key shares its line with the dash, so it has to stay."""
    is_block = bool(node.children) and not node.flow
    return is_block and isinstance(old, dict) and isinstance(new, dict) and next(iter(old)) in new


def _key_changes(text: str, node: _Node, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Replacement]:
    for name, key, value in zip(old, node.children[::2], node.children[1::2], strict=True):
        if name not in new:
            yield key.start - key.column, text.index("\n", _last(text, value)) + 1, ""
        elif _is_changed_by_key(value, old[name], new[name]):
            yield from _key_changes(text, value, old[name], new[name])
        elif not is_same(old[name], new[name]):
            yield key.end, _last(text, value), f":{_value(new[name], key.column + 2)}"
    end, indent = text.index("\n", _last(text, node)) + 1, " " * node.children[0].column
    added = (f"{indent}{_inline(k)}:{_value(v, len(indent) + 2)}\n" for k, v in new.items() if k not in old)
    yield end, end, "".join(added)


def _last(text: str, node: _Node) -> int:
    """Return where a node ends, without the line ends that a block of text runs on into."""
    return len(text[: node.end].rstrip())


def _replaced(text: str, replacements: Iterable[Replacement]) -> str:
    """The replacements come in the order of the text."""
    pieces, done = [], 0
    for start, end, new in replacements:
        pieces += [text[done:start], new]
        done = end
    return "".join(pieces) + text[done:]


def _ending_its_line(text: str) -> str:
    return text if text.endswith("\n") else text + "\n"


def _outline(text: str) -> _Node:
    """Built from parser events, since a composed alias would carry its anchor's place."""
    stack = [_Node(0, 0, 0)]
    try:
        # libyaml refuses JSON's escaped surrogate pairs. The stand-in is as long.
        for event in yaml.parse(re.sub(r"\\u[dD]", r"\\u0", text), yaml.CBaseLoader):
            start, end = event.start_mark, event.end_mark
            assert start and end
            if isinstance(event, yaml.CollectionEndEvent):
                node = stack.pop()
                node.end = end.index if node.flow else max(child.end for child in node.children)
            elif isinstance(event, yaml.NodeEvent):
                node = _Node(start.index, end.index, start.column, getattr(event, "value", None))
                node.anchor, node.is_alias = event.anchor, isinstance(event, yaml.AliasEvent)
                stack[-1].children.append(node)
                if isinstance(event, yaml.CollectionStartEvent):
                    node.flow = bool(event.flow_style)
                    stack.append(node)
    except yaml.YAMLError:
        raise InvalidInput(UNUSUAL_LAYOUT) from None
    return stack[0].children[0]


def _new_lines(text: str, after: int, lines: str, column: int) -> str:
    text = _ending_its_line(text)
    at = _next_line(text, after, column)
    return text[:at] + lines + text[at:]


def _next_line(text: str, after: int, column: int) -> int:
    """Return the start of the line below `after`, and below comments that are indented past `column`."""
    at = text.index("\n", after - 1) + 1
    while (comment := re.compile(r"( *)#.*\n").match(text, at)) and len(comment[1]) > column:
        at = comment.end()
    return at


def _into_flow(text: str, parent: _Node, position: int, item: str) -> str:
    if not parent.children:
        return text[: parent.end - 1] + item + text[parent.end - 1 :]
    first = parent.children[0]
    lead = text[text.rfind("\n", 0, first.start) + 1 : first.start]
    comma = ", " if lead.strip() else f",\n{lead}"
    if position == 0:
        return text[: first.start] + item + comma + text[first.start :]
    at = parent.children[position - 1].end
    return text[:at] + comma + item + text[at:]


def _block(entry: dict[str, Any], column: int) -> str:
    return "".join(
        f"{' ' * column}{'  ' if index else '- '}{key}:{_value(value, column + 4)}\n"
        for index, (key, value) in enumerate(entry.items())
    )


def _value(value: Any, column: int) -> str:
    """Return what follows a key's colon. Each mapping of a list gets a line, at `column`."""
    if value and isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return "".join(f"\n{' ' * column}- {_inline(item)}" for item in value)
    return f" {_inline(value)}"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(key)}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _KEYWORDS:
        return value
    # YAML has no surrogate pairs, and an escape of its own for what JSON writes with them.
    return _json(value, lambda character: f"\\U{ord(character):08x}")


def _escaped(character: str) -> str:
    return json.dumps(character)[1:-1]


def _json(value: Any, astral: Callable[[str], str] = _escaped) -> str:
    """Readable in any script, but with an escape wherever a character would be invisible."""
    return "".join(
        one if one.isprintable() and one_line(one) == one else (astral if one > "\uffff" else _escaped)(one)
        for one in json.dumps(value, ensure_ascii=False)
    )
