"""The commands of a line, for the `command` operator."""

from functools import lru_cache

from msgspec import Struct

from custos.shell import syntax
from custos.shell.expansion import Expander, ShellState
from custos.shell.findings import EffectList
from custos.shell.lines import follow_line
from custos.shell.parser import parse
from custos.shell.places import Places
from custos.shell.syntax import Node, Redirect, Simple, Text, Unparsed, Word, bare_text
from custos.shell.values import ANY


class Commands(Struct, frozen=True):
    #: The commands as they are written, up to the `obstacle`.
    written: list[list[str]]
    #: The first thing in the line that does more than run these commands.
    obstacle: str
    #: Every command that may run, also in substitutions and behind wrappers.
    possible: list[list[str]]


class _Obstacle(Exception):
    pass


@lru_cache(maxsize=4)  # several rules look at one call's command
def commands_in(line: str) -> Commands | None:
    """Returns the line's commands, or None if it can't be followed."""
    findings = EffectList(Places({}), {})
    if not follow_line(findings, line, ANY):
        return None
    written: list[list[str]] = []
    obstacle = ""
    try:
        _collect(parse(line), Expander(findings, ShellState(ANY), lambda *_: ANY), written)
    except _Obstacle as found:
        obstacle = str(found)
    return Commands(
        written, obstacle, [list(words) for words in dict.fromkeys(map(tuple, findings.commands))]
    )


def pattern_words(pattern: str) -> list[str] | None:
    """Returns the words of a policy's pattern without their quotes, or None if it is more than words."""
    try:
        node = parse("_ " + pattern)
    except Unparsed:
        return None
    if not isinstance(node, Simple) or node.redirects or node.source != ("_ " + pattern).rstrip(" \t"):
        return None
    if not all(isinstance(part, Text) for word in node.words for part in word):
        return None
    return [_text(word) for word in node.words[1:]]


def _collect(node: Node, expander: Expander, written: list[list[str]]) -> None:
    match node:
        case Simple():
            if node.assignments or bare_text(node.words[0] if node.words else []) in ("export", "declare"):
                raise _Obstacle("a variable assignment")
            if not node.words or not all(map(_discards_output, node.redirects)):
                raise _Obstacle("a redirection")
            written.append([field for word in node.words for field in expander.fields(_plain(word))])
            return
        case syntax.Pipeline():
            below = node.commands
        case syntax.AndOr():
            below = [node.first, *(command for _, command in node.rest)]
        case syntax.Block():
            below = node.statements
        case syntax.If():
            below = [node.condition, node.then, node.otherwise]
        case syntax.Subshell():
            below = [node.body]
        case syntax.Redirected() if all(map(_discards_output, node.redirects)):
            below = [node.body]
        case _:
            raise _Obstacle("more than a list of commands")
    for child in below:
        _collect(child, expander, written)


def _discards_output(redirect: Redirect) -> bool:
    target = bare_text(redirect.target)
    if redirect.operator == ">&":
        return target in ("1", "2")
    return redirect.operator in (">", ">>", "&>") and target == "/dev/null"


def _plain(word: Word) -> Word:
    """Returns the word as text. The only substitution that is text is `"$(cat <<'END' … END)"`."""
    parts: Word = []
    for part in word:
        body = (
            part.body if isinstance(part, syntax.Substitution) and part.quoted and not part.is_file else None
        )
        if isinstance(body, Simple) and [*map(bare_text, body.words)] == ["cat"] and not body.assignments:
            inputs = [(r.descriptor, r.operator.rstrip("-"), len(r.target)) for r in body.redirects]
            if inputs == [("", "<<", 1)]:
                part = Text(_text(body.redirects[0].target).rstrip("\n"), True)
        if not isinstance(part, Text):
            raise _Obstacle("a substitution")
        parts.append(part)
    return parts


def _text(word: Word) -> str:
    return "".join(part.text for part in word if isinstance(part, Text))
