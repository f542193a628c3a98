"""The `command` operator: word patterns against the simple commands of a shell line."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from custos.policy.paths import glob_judge
from custos.policy.patterns import checked_glob, glob_head, is_glob
from custos.policy.problems import quoted, refuse
from custos.policy.shapes import text
from custos.policy.truth import Judge, Truth, combine

UNPARSED = "expected a shell command that parses, of at most 64 KiB and about 2,000 commands"


class Word(Struct, frozen=True):
    """An argument. If it is not literal, `text` is only what its expansions are known to start with."""

    text: str
    is_literal: bool = True
    #: For `~/` and then literal text, that text.
    in_home: str = ""


def _pattern_words(pattern: str) -> list[str]:
    from custos.shell.commands import pattern_words  # only policies that use the operator load the parser

    return pattern_words(pattern) or []


def _checked(pattern: str) -> str:
    words = _pattern_words(pattern)
    if not words:
        raise refuse(
            f"{quoted(pattern)} is not one simple command",
            "write words only, as `npm run *`, and list each command of a pipeline on its own",
        )
    for word in words:
        checked_glob(word)
    return pattern


PATTERN = text(1, 4096).then(_checked)


class _Slot(Struct, frozen=True):
    """One word of a pattern, other than a lone `*`."""

    head: str
    is_exact: bool
    judge: Judge

    def may_take(self, word: Word) -> bool:
        if word.is_literal:
            return self.judge(word.text) is not False
        if word.in_home:
            return self.head[:1] in ("", "/", "~")
        return self.head.startswith(word.text) or (not self.is_exact and word.text.startswith(self.head))


# None stands for a lone `*`: any number of words.
_Pattern = list[_Slot | None]


def _slots(pattern: str) -> _Pattern:
    words = _pattern_words(pattern)
    return [
        None if word == "*" else _Slot(glob_head(word), not is_glob(word), glob_judge(word)) for word in words
    ]


def _may_match(pattern: _Pattern, words: Sequence[Word]) -> bool:
    """A quick test that turns most patterns away: each slot needs some word."""
    if pattern[0] is not None and not pattern[0].may_take(words[0]):
        return False
    return all(slot is None or any(map(slot.may_take, words)) for slot in pattern)


def _matches(pattern: _Pattern, words: Sequence[Word], *, surely: bool) -> bool:
    """Whether the words fit whatever their expansions give (`surely`), or might fit."""
    end = len(pattern)

    def onward(states: set[int], word: Word | None = None) -> set[int]:
        """Adds the states behind each `*`, and behind each slot that an expansion of `word` may fill."""
        for at in range(min(states), end):
            if at in states and ((slot := pattern[at]) is None or (word and slot.may_take(word))):
                states.add(at + 1)
        return states

    states = onward({0})
    for word in words:
        if end in states and pattern[-1] is None:
            return True
        if not word.is_literal and not surely:
            states = onward(states, word)
            continue
        reached = set()
        for at in states - {end}:
            if (slot := pattern[at]) is None:
                reached.add(at)
            elif (word.is_literal and slot.judge(word.text) is True) if surely else slot.may_take(word):
                reached.add(at + 1)
        if not reached:
            return False
        states = onward(reached)
    return end in states


def _word(text: str) -> Word:
    from custos.shell.values import ANY, UNKNOWN_HOME, has_marker

    if text.startswith(UNKNOWN_HOME):
        return Word("", False, "" if has_marker(text) else text.removeprefix(UNKNOWN_HOME))
    marker = has_marker(text)
    # What follows a split expansion is a word of its own, and may start with anything.
    return Word("" if ANY in text else text[: marker.start()], False) if marker else Word(text)


def _spellings(words: list[str]) -> Iterator[list[Word]]:
    """Yields a command as it runs, and without its operands' trailing slashes."""
    yield [*map(_word, words)]
    if any(word.endswith("/") for word in words):
        yield [_word(word.rstrip("/") or word) for word in words]


def obstacle(line: str) -> str:
    """Returns what keeps a line from being a plain list of commands, or "" if nothing does."""
    from custos.shell.commands import commands_in

    commands = commands_in(line)
    return commands.obstacle if commands else ""


def command_judge(patterns: tuple[str, ...], permits: bool) -> Judge:
    """To permit, every command must fit a pattern whole. To restrict, one need only begin like a pattern."""
    from custos.shell.commands import commands_in

    compiled = [_slots(pattern) + ([] if permits else [None]) for pattern in patterns]

    def fits(words: Sequence[Word], surely: bool = True) -> bool:
        for pattern in compiled:
            if _may_match(pattern, words) and _matches(pattern, words, surely=surely):
                return True
        return False

    def caught(words: Sequence[Word]) -> Truth:
        if not fits(words, surely=False):
            return False
        return (
            fits(words) or "expected a command whose words do not depend on an expansion or a path's spelling"
        )

    def judge(value: str) -> Truth:
        if (commands := commands_in(value)) is None:
            return UNPARSED
        if permits:
            written = [[*map(_word, words)] for words in commands.written]
            return not commands.obstacle and bool(written) and all(map(fits, written))
        return combine(
            (caught(words) for command in commands.possible for words in _spellings(command)), True
        )

    return judge
