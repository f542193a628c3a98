"""Parses a line of bash in one pass. Syntax that it does not know raises `Unparsed`."""

import re

from custos.shell import syntax
from custos.shell.syntax import Assignment, Block, Node, Parameter, Redirect, Text, Unparsed, Word, bare_text
from custos.shell.values import has_marker
from custos.shell.word_parser import WordParser

MAX_LINE_LENGTH = 64 * 1024

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*+(?:#[^\n]*+)?")
_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|while|until|for|do|done|case|esac|in|function|select|coproc|time|[{}!]|\[\[|\]\])"
    r"(?=[ \t\n;&|()<>]|\Z)"
)
_CLOSERS = frozenset({"then", "elif", "else", "fi", "do", "done", "esac", "}"})
_REDIRECT = re.compile(r"([0-9]*+)(<<<|<<-|<<|<&|<>|>>|>&|>\||[<>](?!\())|()(&>>|&>)")
_NAMED_DESCRIPTOR = re.compile(r"\{[^ \t\n]{1,99}\}[<>]")
_ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*+)(\+?=|\[)")
_FUNCTION = re.compile(r"([\w:.-]++)[ \t]*+\([ \t]*+\)")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_TEST_OPERATOR = re.compile(r"&&|\|\||[()]|[<>](?!\()")


def parse(line: str) -> Node:
    """Returns the line's syntax tree."""
    if len(line) > MAX_LINE_LENGTH or "\0" in line or has_marker(line):
        raise Unparsed
    return Parser(line).whole()


class Parser(WordParser):
    def blanks(self) -> None:
        self.at = _BLANKS.match(self.source, self.at).end()  # type: ignore[union-attr]

    def new_lines(self) -> None:
        self.blanks()
        while self.take("\n"):
            self.here_documents()
            self.blanks()

    def keyword(self) -> str:
        found = _KEYWORD.match(self.source, self.at)
        return found[0] if found else ""

    def take_keyword(self, keyword: str) -> bool:
        return self.keyword() == keyword and self.take(keyword)

    def until(self, keyword: str) -> Node:
        body = self.commands()
        if not self.take_keyword(keyword):
            raise Unparsed
        return body

    def ends_list(self) -> bool:
        ended = self.at >= len(self.source) or self.source.startswith((")", ";;", ";&"), self.at)
        return ended or self.keyword() in _CLOSERS

    def commands(self) -> Node:
        """Reads statements, up to whatever closes the list that they are in."""
        self.deeper()
        source, statements = self.source, []
        while True:
            self.new_lines()
            if self.ends_list():
                break
            statement = self.and_or()
            if self.take("&"):
                statement = syntax.Subshell(statement)
            elif not self.ends_list() and not source.startswith("\n", self.at):
                self.expect(";")
            statements.append(statement)
        self.depth -= 1
        return statements[0] if len(statements) == 1 else Block(statements)

    def and_or(self) -> Node:
        first, rest = self.pipeline(), []
        while (operator := self.source[self.at : self.at + 2]) in ("&&", "||"):
            self.at += 2
            self.new_lines()
            rest.append((operator, self.pipeline()))
        return syntax.AndOr(first, rest) if rest else first

    def pipeline(self) -> Node:
        negated = False
        while (keyword := self.keyword()) in ("!", "time"):
            self.take(keyword)
            self.blanks()
            negated ^= keyword == "!"
            if keyword == "time" and self.take("-p "):
                self.blanks()
        commands = [self.command()]
        while not self.source.startswith("||", self.at) and (self.take("|&") or self.take("|")):
            self.new_lines()
            commands.append(self.command())
        return syntax.Pipeline(commands, negated) if negated or len(commands) > 1 else commands[0]

    def command(self) -> Node:
        start = self.at
        if (body := self.compound()) is None:
            return self.simple()
        redirects = []
        self.blanks()
        while redirect := self.redirect():
            redirects.append(redirect)
            self.blanks()
        return syntax.Redirected(body, redirects, self.source[start : self.at]) if redirects else body

    def compound(self) -> Node | None:
        start = self.at
        if self.take("(("):
            return syntax.Test([[self.arithmetic()]], self.source[start : self.at])
        if self.take("("):
            body = self.commands()
            self.expect(")")
            return syntax.Subshell(body)
        keyword = self.keyword()
        if keyword in ("", "time"):
            return self.function(_FUNCTION.match(self.source, self.at))
        self.take(keyword)
        self.blanks()
        if keyword == "{":
            return self.until("}")
        if keyword in ("while", "until"):
            return syntax.While(self.until("do"), self.until("done"))
        if keyword == "function":
            return self.function(_FUNCTION.match(self.source, self.at) or _NAME.match(self.source, self.at))
        readers = {"if": self.if_clause, "for": self.for_loop, "case": self.case, "[[": self.test}
        if keyword not in readers:
            raise Unparsed
        return readers[keyword](start)

    def function(self, head: re.Match[str] | None) -> Node | None:
        if not head:
            return None
        self.at = head.end()
        self.new_lines()
        self.deeper()
        body = self.command()
        self.depth -= 1
        return syntax.Function(head[0], body)

    def if_clause(self, start: int) -> Node:
        self.deeper()
        condition, then = self.until("then"), self.commands()
        otherwise: Node
        if self.take_keyword("elif"):
            otherwise = self.if_clause(start)
        elif self.take_keyword("else"):
            otherwise = self.until("fi")
        elif self.take_keyword("fi"):
            otherwise = Block([])
        else:
            raise Unparsed
        self.depth -= 1
        return syntax.If(condition, then, otherwise)

    def for_loop(self, start: int) -> Node:
        if self.take("(("):
            counter = syntax.Test([[self.arithmetic()]], self.source[start : self.at])
            return syntax.While(counter, self.loop_body())
        name = bare_text(self.word())
        if not _NAME.fullmatch(name):
            raise Unparsed
        self.new_lines()
        words: list[Word] = self.words() if self.take_keyword("in") else [[Parameter("@", False)]]
        source = self.source[start : self.at]
        return syntax.For(name, words, self.loop_body(), source)

    def loop_body(self) -> Node:
        self.blanks()
        self.take(";")
        self.new_lines()
        if not self.take_keyword("do"):
            raise Unparsed
        return self.until("done")

    def words(self) -> list[Word]:
        words = []
        self.blanks()
        while word := self.word():
            words.append(word)
            self.blanks()
        return words

    def case(self, start: int) -> Node:
        words, branches = [self.word()], []
        source = self.source[start : self.at]
        self.new_lines()
        if not self.take_keyword("in"):
            raise Unparsed
        self.new_lines()
        while not self.take_keyword("esac"):
            self.take("(")
            words += self.words()
            while self.take("|"):
                words += self.words()
            self.expect(")")
            branches.append(self.commands())
            if self.keyword() != "esac":
                self.expect(";;")
            self.new_lines()
        return syntax.Case(words, branches, source)

    def test(self, start: int) -> Node:
        words: list[Word] = []
        while not self.take_keyword("]]"):
            if words and bare_text(words[-1]) == "=~":
                word = self.regex_word()
            elif found := _TEST_OPERATOR.match(self.source, self.at):
                word, self.at = [Text(found[0], True)], found.end()
            else:
                word = self.word()
            if not word:
                raise Unparsed
            words.append(word)
            self.blanks()
        return syntax.Test(words, self.source[start : self.at])

    def simple(self) -> Node:
        start = end = self.at
        command = syntax.Simple([], [], [], "")
        while True:
            if redirect := self.redirect():
                command.redirects.append(redirect)
            elif not command.words and (found := _ASSIGNMENT.match(self.source, self.at)):
                command.assignments.append(self.assignment(found))
            elif word := self.word():
                command.words.append(word)
            else:
                break
            end = self.at
            self.blanks()
        if end == start or self.source.startswith("(", self.at):
            raise Unparsed
        command.source = self.source[start:end]
        return command

    def assignment(self, head: re.Match[str]) -> Assignment:
        if head[2] == "[":
            raise Unparsed  # a subscript is arithmetic, and can run commands
        self.at = head.end()
        if not self.take("("):
            return Assignment(head[1], [self.word()], head[2] == "+=", False)
        items = []
        self.new_lines()
        while not self.take(")"):
            if self.source.startswith("[", self.at) or not (item := self.word()):
                raise Unparsed
            items.append(item)
            self.new_lines()
        return Assignment(head[1], items, head[2] == "+=", True)

    def redirect(self) -> Redirect | None:
        if not (found := _REDIRECT.match(self.source, self.at)):
            if _NAMED_DESCRIPTOR.match(self.source, self.at):
                raise Unparsed
            return None
        self.at = found.end()
        self.blanks()
        redirect = Redirect(found[1] or "", found[2] or found[4], self.word())
        if not redirect.target:
            raise Unparsed
        if redirect.operator in ("<<", "<<-"):
            texts = [part for part in redirect.target if isinstance(part, Text)]
            if len(texts) < len(redirect.target):
                raise Unparsed
            delimiter = "".join(part.text for part in texts)
            self.pending.append((redirect, delimiter, any(part.quoted for part in texts)))
        return redirect
