"""Adds a rule to a policy's text. Only the new rule's characters are added: comments and layout stay."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import yaml

from custos.errors import InvalidInput
from custos.text import one_line

_PLAIN = re.compile(r"[A-Za-z_][\w.*/-]*(?: [\w.*/-]+)*", re.ASCII)
_KEYWORDS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}
UNUSUAL_LAYOUT = "The form can't place a rule in text laid out this way. Add it in the text."


@dataclass
class _Node:
    """Where a YAML value stands. A mapping's children are its keys and values in turn."""

    start: int
    end: int
    column: int
    text: str | None = None
    flow: bool = False
    children: list["_Node"] = field(default_factory=list)

    def entry(self, key: str) -> tuple["_Node", "_Node"] | None:
        pairs = zip(self.children[::2], self.children[1::2], strict=False)
        return next((pair for pair in pairs if pair[0].text == key), None)


def add_rule(text: str, rule: dict[str, Any], position: int | None = None) -> str:
    """`text` with `rule` at this index of its `rules:`, or last."""
    root = _outline(text)
    entry = root.entry("rules")
    if entry is None:
        if root.flow:
            return _into_flow(text, root, len(root.children), f'"rules": [{_json(rule)}]')
        indent = " " * root.column
        return _new_lines(text, root.end, f"{indent}rules:\n{_block(rule, root.column + 2)}", root.column)
    key, rules = entry
    position = len(rules.children) if position is None else position
    if not rules.children and not root.flow:
        emptied = text[: rules.start].rstrip(" ") + text[rules.end :] if rules.flow else text
        return _new_lines(emptied, key.end, _block(rule, key.column + 2), len(text))
    if rules.flow:
        return _into_flow(text, rules, position, _json(rule))
    previous = rules.children[position - 1] if position else key
    return _new_lines(text, previous.end, _block(rule, rules.column), rules.column)


def with_id(text: str, name: str) -> str:
    """`text`, which has an `id`, under another."""
    entry = _outline(text).entry("id")
    return text if entry is None else text[: entry[1].start] + _inline(name) + text[entry[1].end :]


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
                stack[-1].children.append(node)
                if isinstance(event, yaml.CollectionStartEvent):
                    node.flow = bool(event.flow_style)
                    stack.append(node)
    except yaml.YAMLError:
        raise InvalidInput(UNUSUAL_LAYOUT) from None
    return stack[0].children[0]


def _new_lines(text: str, after: int, lines: str, column: int) -> str:
    """Below the line that holds `after`, and below comments indented past `column`, which belong to it."""
    text = text if text.endswith("\n") else text + "\n"
    at = text.index("\n", after - 1) + 1
    while (comment := re.compile(r"( *)#.*\n").match(text, at)) and len(comment[1]) > column:
        at = comment.end()
    return text[:at] + lines + text[at:]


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


def _block(rule: dict[str, Any], column: int) -> str:
    return "".join(
        f"{' ' * column}{'  ' if index else '- '}{key}: {_inline(value)}\n"
        for index, (key, value) in enumerate(rule.items())
    )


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
