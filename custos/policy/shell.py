"""The simple commands in a line of bash.

tree-sitter-bash finds the structure. It was made for editors, and splits some text otherwise than bash does
(a carriage return, a backslash at the start of a line or inside a word). So each word and each gap between
words is checked against bash's own rules, and a line on which the two differ counts as not parsing.
"""

import re
from functools import lru_cache
from typing import Any

from msgspec import Struct

from custos.policy.shell_tree import MAX_COMMAND_BYTES, syntax_tree
from custos.policy.shell_words import Word, read_word

UNPARSED = "expected a shell command that parses, of at most 64 KiB and 2,000 operators and brackets"

_BETWEEN_WORDS = re.compile(rb"(?:\\\n)*[ \t](?:[ \t]|\\\n)*")
_BLANK = re.compile(rb"(?:[ \t\n](?:\\\n)*)*")
_DUPLICATES_A_STREAM = re.compile(rb"[0-9]?>&[12]")
_ENDS_IN_A_DESCRIPTOR = re.compile(rb"\s[0-9]+\Z")
# tree-sitter drops the dash of `python - <<EOF`.
_LOST_DASH = re.compile(rb" +- +")
# To bash `[` is a command like any other, and ends at an operator or a new line.
_SPLIT_TEST = re.compile(rb"\[(?!\[)[^\n;&|]*[\n;&|]")
_QUOTE = re.compile(rb"""['"\\]""")
_SUBSTITUTION = re.compile(rb"`|\$\(")

_STRUCTURE = frozenset(
    {
        "program",
        "list",
        "pipeline",
        "subshell",
        "compound_statement",
        "negated_command",
        "redirected_statement",
    }
    | {"if_statement", "elif_clause", "else_clause"}
)
_JOINERS = frozenset({"&&", "||", ";", "|", "|&", "&", "(", ")"})
_KEYWORDS = frozenset({"{", "}", "!", "if", "then", "elif", "else", "fi"})
_RESERVED = _KEYWORDS | {
    "time",
    "coproc",
    "do",
    "done",
    "for",
    "while",
    "until",
    "case",
    "esac",
    "select",
    "function",
}
_COMMANDS = frozenset({"command", "declaration_command", "unset_command"})
_REDIRECTS = frozenset({"file_redirect", "heredoc_redirect", "herestring_redirect"})
# Text in which bash runs backticks that tree-sitter leaves unparsed.
_OPAQUE = frozenset({"word", "regex", "extglob_pattern", "heredoc_content", "heredoc_body", "heredoc_end"})


class Script(Struct, frozen=True):
    """`obstacle` names the first thing in the line that does more than run its commands."""

    commands: tuple[tuple[Word, ...], ...]
    obstacle: str


class _Disputed(Exception):
    """bash would not split the text as tree-sitter did."""


_UNKNOWN = Word("", False)


def parse(line: str) -> Script | str:
    """The script, or what was expected instead."""
    return _parse(line) if len(line) <= MAX_COMMAND_BYTES else UNPARSED


@lru_cache(maxsize=4)  # several rules look at one call's command
def _parse(line: str) -> Script | str:
    source = line.encode()
    root = syntax_tree(source)
    try:
        return UNPARSED if root is None else _Walk(source).script(root)
    except _Disputed:
        return UNPARSED


class _Walk:
    def __init__(self, source: bytes) -> None:
        self.source = source
        self.commands: list[tuple[Word, ...]] = []
        self.obstacle = ""
        # Arguments after a redirection, which tree-sitter takes for its targets, by their command's end.
        self.strays: dict[int, list[Any]] = {}

    def script(self, root: Any) -> Script:
        pending = [root]
        self.check_edges(0, root.children, len(self.source))
        while pending:
            pending += reversed(self.visit(pending.pop()))
        if self.strays:
            raise _Disputed
        return Script(tuple(self.commands), self.obstacle)

    def visit(self, node: Any) -> list[Any]:
        """Takes in one node, and returns those below it that are still to be seen."""
        kind, children = node.type, node.children
        if kind in _COMMANDS or kind in _STRUCTURE:
            self.check_edges(node.start_byte, children, node.end_byte)
        if kind in _COMMANDS:
            return self.command(node)
        if kind in _STRUCTURE:
            self.check_gaps(children)
            if kind == "redirected_statement" and (strays := _strays(children[1:])):
                self.strays[children[0].end_byte] = strays
        elif kind == "comment":
            if node.start_byte and self.source[node.start_byte - 1] not in b" \t\n;&|(":
                raise _Disputed
        elif kind in _KEYWORDS:
            if self.source[node.end_byte : node.end_byte + 1] not in b" \t\n;&|()<>":
                self.note("more than a list of commands")
        elif kind in _REDIRECTS:
            if kind == "file_redirect":
                self.check_words(children)
            if not _DUPLICATES_A_STREAM.fullmatch(self.source, node.start_byte, node.end_byte):
                self.note("a redirection")
            elif not self.obstacle:
                return []
            if any(map(self.is_quoted_heredoc, children)):
                return [child for child in children if child.type != "heredoc_body"]
        elif self.spans_too_much(node):
            raise _Disputed
        elif kind not in _JOINERS:
            self.note(
                "a variable assignment"
                if kind.startswith("variable_assign")
                else "more than a list of commands"
            )
            if kind in _OPAQUE and self.hides_a_command(node):
                self.commands.append((_UNKNOWN,))
        return children

    def command(self, node: Any) -> list[Any]:
        children = node.children
        self.check_words(children)
        if node.type != "command":
            self.note("a variable assignment")
        is_apart = _REDIRECTS | {"variable_assignment", "subshell"}
        below = [child for child in children if child.type in is_apart]
        parts = [child for child in children if child.type not in is_apart] + self.strays.pop(
            node.end_byte, []
        )
        words: list[Word] = []
        for group in _touching(parts):
            source = self.source[group[0].start_byte : group[-1].end_byte].decode()
            if source.startswith("#"):
                raise _Disputed
            if (word := read_word(source)) is None:
                if not re.search(r"[$`]|[<>]\(", source) or source[0] in " \t\n":
                    raise _Disputed
                self.note("a substitution")
                below += group
            elif not words and (source in _RESERVED or "=" in source):
                self.note("more than a list of commands")
            words.append(word or _UNKNOWN)
        if any(child.type == "subshell" for child in below):
            self.note("more than a list of commands")
        if words:
            self.commands.append(tuple(words))
        return below

    def check_words(self, children: list[Any]) -> None:
        for before, after in zip(children, children[1:], strict=False):
            touching = before.end_byte == after.start_byte
            if not touching and not _BETWEEN_WORDS.fullmatch(self.source, before.end_byte, after.start_byte):
                raise _Disputed

    def check_gaps(self, children: list[Any]) -> None:
        for before, after in zip(children, children[1:], strict=False):
            if after.type == "heredoc_redirect" and _LOST_DASH.fullmatch(
                self.source, before.end_byte, after.start_byte
            ):
                continue
            self.check_gap(before.end_byte, after.start_byte)
            statements = before.is_named and after.is_named and after.type not in _REDIRECTS
            gap = self.source[before.end_byte : after.start_byte].replace(b"\\\n", b"")
            tail = self.source[max(0, before.end_byte - 3) : after.start_byte]
            if after.type in _REDIRECTS and (b"\n" in gap or _ENDS_IN_A_DESCRIPTOR.search(tail)):
                raise _Disputed
            if (
                statements
                and after.type not in ("comment", "elif_clause", "else_clause")
                and b"\n" not in gap
            ):
                raise _Disputed

    def check_edges(self, start: int, children: list[Any], end: int) -> None:
        self.check_gap(start, children[0].start_byte if children else end)
        self.check_gap(children[-1].end_byte if children else end, end)

    def check_gap(self, start: int, end: int) -> None:
        if start < end and not _BLANK.fullmatch(self.source, start, end):
            raise _Disputed

    def spans_too_much(self, node: Any) -> bool:
        if node.type == "test_command":
            return _SPLIT_TEST.match(self.source, node.start_byte, node.end_byte) is not None
        return node.type == "simple_expansion" and len(_touching(node.children)) > 1

    def hides_a_command(self, node: Any) -> bool:
        start = node.start_byte
        for child in node.children:
            if _SUBSTITUTION.search(self.source, start, child.start_byte):
                return True
            start = child.end_byte
        return _SUBSTITUTION.search(self.source, start, node.end_byte) is not None

    def is_quoted_heredoc(self, node: Any) -> bool:
        return node.type == "heredoc_start" and bool(
            _QUOTE.search(self.source, node.start_byte, node.end_byte)
        )

    def note(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle


def _touching(nodes: list[Any]) -> list[list[Any]]:
    """Nodes with nothing between them are one word to bash."""
    groups: list[list[Any]] = []
    for node in nodes:
        if groups and groups[-1][-1].end_byte == node.start_byte:
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups


def _strays(redirects: list[Any]) -> list[Any]:
    strays = []
    for redirect in redirects:
        targets = _touching(redirect.children_by_field_name("destination"))
        strays += [node for group in targets[1:] for node in group] + redirect.children_by_field_name(
            "argument"
        )
    return strays
