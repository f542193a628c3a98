"""The notation in which `programs/` says what each program does, and the option reader that it drives.

A table maps a command to a spec. `"go build|vet"` names two commands, and `"go *"` every other subcommand.
A spec is a list of these words:

    run_project, fetch, …   an effect that the command always has; `kind:label` also gives its label
    <read> <write> …        the roles of its operands, in order; the last one repeats
    -v                      a flag
    -n=   -o=write          an option with a value: any text, or text with a role
    -i~                     an option whose value, if any, is attached
    -f:discard              a flag with an effect
    -x!                     an option that is not followed
    -*                      every other option is a harmless flag; without this, it is not followed
    whole                   options such as `-race` are words, not clusters of letters
    >number  >filter        it prints a number, or some of its input's lines

The roles are text, list (a file's name or size), read, search (all files under it), write, delete, url,
make_folder, build (a program is written there), folder (the command runs there), code (a file that is run),
task, script (a file and its arguments), command (a command and its arguments), or the kind of an effect.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from msgspec import Struct

from custos.shell.values import ANY, has_unknown, may_be_option

#: A spec, alone or with a function that finishes the command's analysis.
Entry = str | tuple[str, Callable[[Any], None]]
Table = Mapping[str, Entry]


class Spec(Struct):
    effects: list[str] = []
    roles: list[str] = []
    #: For each option, its mark (one of "", "=", "~", ":", "!") and its role.
    options: dict[str, tuple[str, str]] = {}
    is_open: bool = False
    whole: bool = False
    prints: str = ""

    @property
    def has_risky_options(self) -> bool:
        return not self.is_open or any(mark == "!" or role for mark, role in self.options.values())


@cache
def read_spec(text: str) -> Spec:
    spec = Spec()
    for word in text.split():
        if word == "-*":
            spec.is_open = True
        elif word == "whole":
            spec.whole = True
        elif word[0] == "<":
            spec.roles.append(word[1:-1])
        elif word[0] == ">":
            spec.prints = word[1:]
        elif word[0] != "-":
            spec.effects.append(word)
        else:
            at = next((at for at, character in enumerate(word) if character in "=~:!"), len(word))
            spec.options[word[:at]] = word[at : at + 1], word[at + 1 :]
    return spec


class Arguments(Struct):
    """A command's arguments, sorted."""

    options: list[tuple[str, str]] = []
    operands: list[str] = []
    #: How many operands stand before `--`, if there is one.
    before_dashes: int | None = None
    #: What could not be followed.
    problem: str = ""


def read_arguments(spec: Spec, args: list[str], *, options_first: bool = False) -> Arguments:
    """Sorts arguments as getopt does. With `options_first`, the first operand ends the options."""
    found, rest = Arguments(), args[::-1]
    # An unknown option's value could be taken for the subcommand, or for the command that is wrapped.
    is_open = spec.is_open and not options_first
    while rest:
        arg = rest.pop()
        if arg == "--":
            found.before_dashes = len(found.operands)
            break
        if arg[:1] != "-" or arg == "-":
            if not arg.isascii() and may_be_option(arg) and spec.has_risky_options:
                found.problem = "an argument is not known in advance, and may be an option"
            found.operands.append(arg)
            if options_first and len(found.operands) >= len(spec.roles):
                break
        elif arg[1:].isdecimal() and arg not in spec.options:
            found.options.append(("-n", arg[1:]))
        else:
            _read_option(spec, arg, rest, found, is_open)
    found.operands += reversed(rest)
    return found


def _read_option(spec: Spec, arg: str, rest: list[str], found: Arguments, is_open: bool) -> None:
    name, equals, value = arg.partition("=")
    if spec.whole and name not in spec.options:
        name = "-" + name.lstrip("-")
    if spec.whole or name.startswith("--") or (len(name) > 2 and name in spec.options):
        if name not in spec.options and is_open and not spec.whole:  # getopt takes abbreviations
            name = next((long for long in spec.options if long.startswith(name)), name)
        _take(spec, name, value if equals else None, rest, found, is_open)
        return
    for at in range(1, len(arg)):
        name = "-" + arg[at]
        takes_value = spec.options.get(name, ("", ""))[0] in ("=", "~")
        _take(spec, name, (arg[at + 1 :] or None) if takes_value else None, rest, found, is_open)
        if takes_value:
            return


def _take(spec: Spec, name: str, value: str | None, rest: list[str], found: Arguments, is_open: bool) -> None:
    mark = spec.options[name][0] if name in spec.options else "" if is_open else "!"
    if mark == "=" and value is None:
        value = rest.pop() if rest else ""
    if mark == "!" or (spec.has_risky_options and (has_unknown(name) or ANY in (value or ""))):
        found.problem = f"the option {name} is not followed"
    found.options.append((name, value or ""))
