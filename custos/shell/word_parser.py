"""Reads bash's words: quotes, parameters, substitutions and here-documents."""

import re

from custos.shell.syntax import Arithmetic, Node, Parameter, Redirect, Substitution, Text, Unparsed, Word

_BARE = re.compile(r"""[^ \t\n|&;()<>'"\\$`]+""")
_BARE_IN_BRACES = re.compile(r"""[^{}'"\\$`<>]+|[<>](?!\()""")
_BARE_IN_REGEX = re.compile(r"""[^ \t\n&;<>'"\\$`]+""")
_IN_QUOTES = re.compile(r'[^"\\$`]+')
_IN_ARITHMETIC = re.compile(r"""[^()'"\\$`]+""")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]")
_BRACED = re.compile(
    r"(#?)([A-Za-z_][A-Za-z0-9_]*|[0-9]+|[@*#?$!-])(\[(?:[@*]|[0-9]+)\])?"
    r"(:?[-=+?]|##?|%%?|//?|\^\^?|,,?|:[ 0-9][ 0-9:-]*(?=\})|(?=\}))"
)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_ANSI_C = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_ANSI_C_ESCAPE = re.compile(r"\\(x[0-9A-Fa-f]{1,2}|[0-7]{1,3}|.)", re.DOTALL)
_ESCAPES = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
MAX_DEPTH = 40


class WordParser:
    """A position in a line, and the ways to read a word there. `Parser` adds commands."""

    def __init__(self, source: str, depth: int = 0) -> None:
        self.source = source
        self.at = 0
        self.depth = depth
        #: Here-documents whose bodies start at the next new line: the redirection, its delimiter, if quoted.
        self.pending: list[tuple[Redirect, str, bool]] = []
        self.in_substitution = False

    def commands(self) -> Node:
        raise NotImplementedError

    def whole(self) -> Node:
        body = self.commands()
        if self.at < len(self.source):
            raise Unparsed
        self.here_documents()
        return body

    def deeper(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise Unparsed

    def take(self, text: str) -> bool:
        found = self.source.startswith(text, self.at)
        self.at += len(text) * found
        return found

    def expect(self, text: str) -> None:
        if not self.take(text):
            raise Unparsed

    def word(self, bare: re.Pattern[str] = _BARE, quoted: bool = False) -> Word:
        """Reads one word, which is empty if none starts here."""
        source = self.source
        parts: Word = []
        while True:
            if found := bare.match(source, self.at):
                parts.append(Text(found[0], quoted))
                self.at = found.end()
            character = source[self.at : self.at + 1]
            if character == "'":
                end = source.find("'", self.at + 1)
                if end < 0 or quoted:
                    raise Unparsed
                parts.append(Text(source[self.at + 1 : end], True))
                self.at = end + 1
            elif character == '"':
                self.at += 1
                parts += self.quoted_text('"')
            elif character == "\\":
                escaped = source[self.at + 1 : self.at + 2]
                self.at += 1 + len(escaped)
                if escaped != "\n":
                    parts.append(Text(escaped or "\\", True))
                elif source[self.at : self.at + 1] not in " \t\n":
                    raise Unparsed  # bash joins the halves before it looks for keywords and assignments
            elif character in ("$", "`"):
                parts += self.expansion(quoted)
            elif self.take("<(") or self.take(">("):
                parts.append(Substitution(self.substituted(), True, is_file=True))
            elif not bare.match(source, self.at):
                return parts

    def regex_word(self) -> Word:
        return self.word(_BARE_IN_REGEX)

    def quoted_text(self, closer: str) -> Word:
        """Reads up to a closing double quote, or, without a `closer`, all of a here-document."""
        source = self.source
        parts: Word = [Text("", True)]
        while True:
            if found := _IN_QUOTES.match(source, self.at):
                parts.append(Text(found[0], True))
                self.at = found.end()
            character = source[self.at : self.at + 1]
            if character == closer:
                self.at += len(closer)
                return parts
            if not character:
                raise Unparsed
            escaped = source[self.at + 1 : self.at + 2]
            if character in "$`":
                parts += self.expansion(True)
            elif character == "\\" and escaped and escaped in "$`\\\n" + closer:
                parts.append(Text(escaped.strip("\n"), True))
                self.at += 2
            else:
                parts.append(Text(character, True))
                self.at += 1

    def expansion(self, quoted: bool) -> Word:
        source = self.source
        if found := _BACKTICKS.match(source, self.at):
            if '\\"' in found[1] and quoted:
                raise Unparsed
            self.at = found.end()
            body = re.sub(r"\\([$`\\])", r"\1", found[1])
            return [Substitution(type(self)(body, self.depth + 1).whole(), quoted)]
        if not quoted and (found := _ANSI_C.match(source, self.at)):
            self.at = found.end()
            return [Text(_ANSI_C_ESCAPE.sub(_unescaped, found[1]), True)]
        self.expect("$")
        if self.take("(("):
            return [self.arithmetic()]
        if self.take("("):
            return [Substitution(self.substituted(), quoted)]
        if self.take("{"):
            return [self.braced(quoted)]
        if found := _NAME.match(source, self.at):
            self.at = found.end()
            if source.startswith(("\\\n",) if quoted else ("\\\n", "{"), self.at):
                raise Unparsed  # the name would go on
            return [Parameter(found[0], quoted)]
        # zsh gives `$=name`, `$~name` and `$^name` a meaning.
        if source.startswith(("[", "\\\n", *(() if quoted else "\"',}=~^")), self.at):
            raise Unparsed
        return [Text("$", True)]

    def substituted(self) -> Node:
        outer, start = (self.pending, self.in_substitution), self.at
        self.pending, self.in_substitution = [], True
        body = self.commands()
        if self.pending or (outer[0] and "\n" in self.source[start : self.at]):
            raise Unparsed  # versions of bash differ on where these bodies start
        self.pending, self.in_substitution = outer
        self.expect(")")
        return body

    def braced(self, quoted: bool) -> Parameter:
        if not (found := _BRACED.match(self.source, self.at)):
            raise Unparsed
        self.at = found.end()
        self.deeper()
        argument = self.word(_BARE_IN_BRACES, quoted)
        self.depth -= 1
        self.expect("}")
        operator = "length" if found[1] else "item" if found[3] else found[4]
        if operator == "item" and (found[3], found[4]) == ("[@]", ""):
            operator = "items"
        if found[3] and "=" in found[4]:
            raise Unparsed
        return Parameter(found[2], quoted, operator, argument)

    def arithmetic(self) -> Arithmetic:
        """Reads what follows `((`."""
        self.deeper()
        parts: Word = []
        open_brackets = 0
        while open_brackets or not self.take("))"):
            if found := _IN_ARITHMETIC.match(self.source, self.at):
                parts.append(Text(found[0], True))
                self.at = found.end()
            elif self.take("("):
                open_brackets += 1
                parts.append(Text(" ", True))
            elif open_brackets and self.take(")"):
                open_brackets -= 1
                parts.append(Text(" ", True))
            else:
                parts += self.expansion(True)
        self.depth -= 1
        return Arithmetic(parts)

    def here_documents(self) -> None:
        """Reads the bodies that start here."""
        for redirect, delimiter, quoted in self.pending:
            lines = []
            while self.at < len(self.source):
                line = self.line()
                while not quoted and (len(line) - len(line.rstrip("\\"))) % 2 and self.at < len(self.source):
                    line = line[:-1] + self.line()
                line = line.lstrip("\t") if redirect.operator == "<<-" else line
                if line == delimiter:
                    break
                if self.in_substitution and line.startswith(delimiter) and ")" in line:
                    raise Unparsed  # bash may end the body here
                lines.append(line + "\n")
            body = "".join(lines)
            redirect.target = (
                [Text(body, True)] if quoted else type(self)(body, self.depth + 1).quoted_text("")
            )
        self.pending = []

    def line(self) -> str:
        start, end = self.at, self.source.find("\n", self.at)
        self.at = len(self.source) if end < 0 else end + 1
        return self.source[start : self.at].removesuffix("\n")


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    if code in _ESCAPES:
        return _ESCAPES[code]
    number = int(code, 8) if code[0] in "01234567" else int(code[1:], 16) if code[1:] else 0
    if not 0 < number < 128:
        raise Unparsed
    return chr(number)
