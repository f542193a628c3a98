"""Words whose text is only partly known.

A word is a plain string, in which Unicode noncharacters stand for what is not known before the line runs.
A line that holds one of these characters itself does not parse.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

#: Any text, and any number of words.
ANY = "\ufdd0"
#: Any text within one word.
TEXT = "\ufdd1"
#: A commit, branch or other name that does not start with a dash.
NAME = "\ufdd2"
#: A number, a date or a temporary file's random letters.
NUMBER = "\ufdd3"
#: A glob's `*`, `?` and `**`.
STAR, ONE, DEEP = "\ufdd4", "\ufdd5", "\ufdd6"
#: Ends a pattern that stands for a program's list of files, which may be empty.
LISTED = "\ufdd7"
#: The shell code with which a version manager puts its toolchains on the PATH.
TOOLCHAIN_SETUP = f"\ufdd8{TEXT}"
#: Starts each item in the value of an array.
ITEM = "\ufdd9"
#: A line of `grep -n`, of `wc FILE`, and of `git log --oneline`.
NUMBERED, COUNTED, LOGGED = f"{NUMBER}:{TEXT}", f"{NUMBER} {TEXT}", f"{NAME} {TEXT}"
#: The home folder of a call whose context names none.
UNKNOWN_HOME = "/~"

has_marker = re.compile("[\ufdd0-\ufdef]").search
has_unknown = re.compile(f"[{ANY}{TEXT}{NAME}]").search
has_wildcard = re.compile(f"[{STAR}{ONE}{DEEP}]").search

_SHOWN = str.maketrans(
    {ANY: "…", TEXT: "…", NAME: "…", NUMBER: "0", STAR: "*", ONE: "?", DEEP: "**", LISTED: "", "\ufdd8": ""}
)
_BRACKETS = re.compile(r"\[[!^]?\]?(?:\[:\w+:\]|[^\]/])*\]")
_INNERMOST_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")


def shown(word: str) -> str:
    """Returns the word as a person would write it."""
    return word if word.isascii() else word.translate(_SHOWN)


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def listed_patterns(output: str) -> list[str]:
    """Returns the patterns of the files that a program lists, or none if its output is no such list."""
    return output[:-1].split(LISTED + "\n") if output.endswith(LISTED) else []


def is_known_by_line(output: str) -> bool:
    """Says whether what is known of an output also holds for any choice of its lines."""
    return output.endswith(LISTED) or output in (NUMBER, NAME, NUMBERED, COUNTED, LOGGED)


def array(items: Sequence[str]) -> str:
    return "".join(ITEM + item for item in items) or TEXT


def positional(args: Sequence[str]) -> dict[str, str]:
    """Returns `$@` and `$1` to `$9`. After an argument that may be any number of words, none is known."""
    found = dict.fromkeys("123456789", TEXT) | {"@": array(args)}
    for at, arg in enumerate(args[:9], 1):
        may_be_absent = LISTED in arg or not arg.strip(NUMBER + NAME)
        if ANY not in arg and (not arg or not may_be_absent or at == len(args)):
            found[str(at)] = arg
        if has_marker(arg.replace(TEXT, "")):
            break
    return found


def without_affix(value: str, operator: str, pattern: str) -> str:
    """Returns `${name%pattern}` and the like, for the usual patterns. The value may be a glob."""
    if has_unknown(value) or LISTED in value:
        return TEXT
    folder, slash, name = value.rpartition("/")
    if (operator, pattern) == ("##", "*/"):
        return name if DEEP not in value else f"{DEEP}/{name}" if DEEP not in name else TEXT
    if (operator, pattern) == ("%", "/*") and slash and DEEP not in value:
        return folder
    if (operator, pattern) == ("%", ".*") and (ending := re.search(r"\.\w+\Z", name)):
        return value[: ending.start() - len(name)]
    return TEXT


def may_be_option(word: str) -> bool:
    """Says whether an expansion could make this word an option, or add one after it."""
    return ANY in word or word[:1] == TEXT


def as_glob(text: str) -> str:
    """Returns the text with its glob characters made active."""
    if "[" in text:
        text = _BRACKETS.sub(ONE + STAR, text) if text.count("[") <= 64 else ANY
    return text.replace("**", DEEP).replace("*", STAR).replace("?", ONE)


def tool_globs(pattern: str) -> list[str]:
    """Returns the globs that a search tool's pattern, such as `*.{js,ts}`, stands for."""
    pending = [pattern.replace("\\", "")]
    done: list[str] = []
    while pending:
        if len(pending) + len(done) > 64 or len(pattern) > 1024:
            return [ANY]
        text = pending.pop()
        if found := _INNERMOST_BRACES.search(text):
            pending += [text[: found.start()] + item + text[found.end() :] for item in found[1].split(",")]
        else:
            done.append(as_glob(text))
    return done


def glob_matches(pattern: str, path: str) -> bool:
    """Says whether the pattern may name the path, in any letter case. A `*` also takes a leading dot."""
    if len(pattern) > 1024:
        return True
    steps = _steps(pattern)
    states = _skip_empty(steps, {0})
    for character in path.lower():
        reached = set()
        for at in states - {len(steps)}:
            step = steps[at]
            if step == DEEP or (step == STAR and character != "/"):
                reached.add(at)
            elif step == character or (step == ONE and character != "/"):
                reached.add(at + 1)
        if not reached:
            return False
        states = _skip_empty(steps, reached)
    return len(steps) in states


@lru_cache(maxsize=64)
def _steps(pattern: str) -> str:
    return pattern.lower().replace(DEEP + "/", DEEP).replace(NUMBER, STAR).replace(LISTED, "")


def _skip_empty(steps: str, states: set[int]) -> set[int]:
    for at in list(states):
        while at < len(steps) and steps[at] in (STAR, DEEP):
            at += 1
            states.add(at)
    return states
