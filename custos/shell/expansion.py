"""Expands words as bash does, as far as their values are known."""

import re
from collections.abc import Callable

from msgspec import Struct

from custos.shell import environment
from custos.shell.findings import EffectList
from custos.shell.syntax import Arithmetic, Node, Parameter, Substitution, Text, Word
from custos.shell.values import (
    ANY,
    ITEM,
    LISTED,
    NAME,
    NUMBER,
    ONE,
    STAR,
    TEXT,
    as_glob,
    has_marker,
    has_unknown,
    without_affix,
)

# While a word is put together, these mark its unquoted syntax, the gaps between fields, and empty quotes.
_OPEN, _COMMA, _CLOSE, _TILDE, _LEFT, _GAP, _KEEP = map(chr, range(0xFDE0, 0xFDE7))
_ACTIVE = str.maketrans({"{": _OPEN, ",": _COMMA, "}": _CLOSE, "~": _TILDE, "[": _LEFT, "?": ONE, "*": STAR})
_INACTIVE = str.maketrans({_OPEN: "{", _COMMA: ",", _CLOSE: "}", _TILDE: "~", _LEFT: "[", _KEEP: ""})
_is_active = re.compile(r"[{~\[?*]").search
_BRACES = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_RANGE = re.compile(r"(?:(-?[0-9]+)\.\.-?[0-9]+|[A-Za-z]\.\.[A-Za-z])(?:\.\.-?[0-9]+)?")
_BRACKETS = re.compile(rf"{_LEFT}[!^]?\]?(?:{_LEFT}:\w+:\]|[^\]/])*\]")
_TILDE_PREFIX = re.compile(f"(^|^[A-Za-z_][A-Za-z0-9_]*=){_TILDE}([^/]*)")
_IDENTIFIER = re.compile(r"(?<![0-9#])[A-Za-z_][A-Za-z0-9_]*")
_IS_NUMBER = re.compile(f"[ 0-9{NUMBER}-]*")
_is_expanding = re.compile(f"[{_OPEN}{_LEFT}{STAR}{ONE}]").search
_MAX_PATTERN_LENGTH = 1024
_MAX_FIELDS = 256
_MAX_VALUE_LENGTH = 128 * 1024


class ShellState(Struct, frozen=True):
    """One way that the shell may stand at some point in the line."""

    cwd: str
    #: What the line has set. Keys that are no shell names hold other facts, such as git's branch.
    variables: dict[str, str] = {}

    def having(self, changes: dict[str, str]) -> "ShellState":
        return ShellState(self.cwd, self.variables | changes) if changes else self


#: The states after a command that succeeded, and after one that failed.
Outcome = tuple[list[ShellState], list[ShellState]]


class Expander:
    """Expands the words of one command in one state."""

    def __init__(
        self, findings: EffectList, state: ShellState, output_of: Callable[[Node, ShellState], str]
    ) -> None:
        self.findings = findings
        self.state = state
        self.output_of = output_of

    def fields(self, word: Word) -> list[str]:
        """Returns the arguments that a word gives."""
        first = word[0]
        if len(word) == 1 and type(first) is Text and (first.quoted or not _is_active(first.text)):
            return [first.text]
        if (items := self._items(word)) is not None:
            return items
        text = self._joined(word, split=True)
        if text.isascii():
            return [text] if text else []
        if len(text) > _MAX_PATTERN_LENGTH and _is_expanding(text):
            return [ANY]
        return [self._finished(field) for item in _braces(text) for field in item.split(_GAP) if field]

    def _items(self, word: Word) -> list[str] | None:
        """Returns the items of `"$@"` or `"${name[@]}"`, if the word is only that and they are known."""
        *quotes, part = word
        if not isinstance(part, Parameter) or quotes not in ([], [Text("", True)]):
            return None
        value = self.state.variables.get(part.name, "")
        if part.operator != ("" if part.name == "@" else "items") or not value.startswith(ITEM):
            return None
        items = value.split(ITEM)[1:]
        is_split = not part.quoted and (not all(items) or re.search(rf"[\s*?\[{TEXT}]", value))
        return None if is_split else items

    def value(self, word: Word) -> str:
        """Returns a word's text where bash neither splits it nor expands globs, as in an assignment."""
        text = self._joined(word, split=False)
        if text.isascii():
            return text
        text = ":".join(map(self._home, text.split(":"))) if _TILDE in text else text
        return text.translate(_INACTIVE).replace(ANY, TEXT)

    def _joined(self, word: Word, *, split: bool) -> str:
        pieces = []
        for part in word:
            if isinstance(part, Text):
                if part.quoted:
                    pieces.append(part.text or _KEEP)
                else:
                    pieces.append(part.text.translate(_ACTIVE) if split else part.text.replace("~", _TILDE))
            elif isinstance(part, Arithmetic):
                self.arithmetic(self.value(part.expression))
                pieces.append(NUMBER)
            else:
                value = self._parameter(part) if isinstance(part, Parameter) else self._substitution(part)
                if split and not part.quoted:
                    value = value if len(value) <= 4 * _MAX_PATTERN_LENGTH else ANY
                    value = re.sub("[ \t\n]+", _GAP, as_glob(value)).replace(TEXT, ANY)
                elif LISTED in value[:-1]:  # one word can't stand for several patterns
                    value = TEXT
                pieces.append(value)
        text = "".join(pieces)
        # A list may be empty or hold several names, so text beside it may be any path.
        if LISTED in text and sum(piece != _KEEP for piece in pieces) > 1:
            return ANY
        return text if len(text) <= _MAX_VALUE_LENGTH else ANY

    def _finished(self, field: str) -> str:
        field = self._home(field) if _TILDE in field else field
        field = _BRACKETS.sub(ONE + STAR, field) if _LEFT in field else field
        return field.translate(_INACTIVE).replace(STAR + STAR, as_glob("**"))

    def _home(self, text: str) -> str:
        home = self.findings.places.home
        return _TILDE_PREFIX.sub(lambda found: found[1] + (TEXT if found[2] else home), text)

    def _substitution(self, part: Substitution) -> str:
        output = self.output_of(part.body, self.state)
        return "/dev/fd/63" if part.is_file else output.rstrip("\n")

    def variable(self, name: str) -> str:
        if name == "@" or ITEM in self.state.variables.get(name, ""):
            return ANY
        if name in self.state.variables:
            return self.state.variables[name]
        places = self.findings.places
        if name == "!":  # the line's own job, which `kill` also knows as %1
            return "%" + NUMBER
        if name in ("?", "$", "#", "RANDOM", "SECONDS", "PIPESTATUS", "UID", "PPID"):
            return NUMBER
        known = {"HOME": places.home, "PWD": self.state.cwd, "TMPDIR": places.tmpdir or "/tmp", "USER": NAME}
        known["CLAUDE_PROJECT_DIR"] = ""  # set for hooks, and empty for commands
        if value := known.get(name) or environment.inherited(name):
            return value
        environment.note_read(self.findings, name)
        return TEXT

    def _parameter(self, part: Parameter) -> str:
        operator = part.operator
        if operator in (":+", "+", "length"):  # these show only whether it is set, or how long it is
            argument = self.value(part.argument)
            return NUMBER if operator == "length" else TEXT if argument else ""
        value = self.variable(part.name)
        if not operator:
            return value
        argument = self.value(part.argument)
        if operator in (":=", "="):
            environment.note_assignment(self.findings, self.state.cwd, part.name, argument)
            self.state = self.state.having({part.name: TEXT})
        if operator in ("item", "items"):
            return NUMBER if value == NUMBER and not argument else ANY
        if has_unknown(value) or LISTED in value or has_marker(argument):
            return TEXT
        if operator in (":-", ":?"):
            if value == NUMBER and argument.isdecimal():
                return NUMBER
            return value if value.strip(NUMBER) else TEXT
        if operator in ("%", "#") and not _is_active(argument):
            rest = value.removesuffix(argument) if operator == "%" else value.removeprefix(argument)
            # What a wildcard stands for may hold the affix, or start with a dot or a slash.
            return rest if not has_marker(value) or (operator == "%" and rest != value) else TEXT
        is_pattern = part.argument == [Text(argument, part.quoted)]
        return without_affix(value, operator, argument) if is_pattern else TEXT

    def arithmetic(self, expression: str) -> None:
        """Checks an expression. bash evaluates its variables' text too, which can run commands."""
        names = _IDENTIFIER.findall(expression)
        values = [self.state.variables.get(name, "0") for name in names]
        plain = "[" not in expression and not has_marker(expression.replace(NUMBER, ""))
        if not plain or not all(map(_IS_NUMBER.fullmatch, values)) or "_" in names:
            self.findings.unknown("arithmetic on text that is not known to be a number can run commands")
        for name in names:
            if name not in self.state.variables:
                environment.note_read(self.findings, name)
        if re.search(r"(?<![=!])=(?!=)|\+\+|--", expression):
            for name in set(names) - {"RANDOM", "SECONDS"}:
                environment.note_assignment(self.findings, self.state.cwd, name, NUMBER)
                self.state = self.state.having({name: NUMBER})


def _braces(text: str) -> list[str]:
    """Expands `{a,b}` and `{1..9}`."""
    pending = [text]
    done: list[str] = []
    for _ in range(4 * _MAX_FIELDS):
        if not pending:
            return list(dict.fromkeys(done)) if text.count(_OPEN) > 1 else done
        item = pending.pop()
        if not (found := _BRACES.search(item)):
            done.append(item)
            continue
        if _COMMA in found[1]:
            choices = found[1].split(_COMMA)
        elif numbers := _RANGE.fullmatch(found[1]):
            choices = [NUMBER if numbers[1] and "-" not in found[1] else ANY]
        elif _COMMA in item[found.end() :] and _CLOSE in item[found.end() :]:
            break  # bash may pair this opening brace with a later closing one
        else:
            choices = ["{" + found[1] + "}"]
        pending += [item[: found.start()] + choice + item[found.end() :] for choice in reversed(choices)]
    return [ANY]
