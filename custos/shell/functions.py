"""Follows the code that a line saves for later: its functions and traps."""

import re
from collections.abc import Callable

from custos.shell.dispatch import is_known_program
from custos.shell.expansion import Outcome, ShellState
from custos.shell.findings import EffectList
from custos.shell.invocation import Invocation
from custos.shell.parser import parse
from custos.shell.shell_builtins import DECLARING, HIDDEN, IN_FUNCTION
from custos.shell.syntax import Function, Node, Unparsed
from custos.shell.values import ANY, NUMBER, TEXT, has_marker, positional, word_set

_MAX_DEPTH = 6
_PLAIN_NAME = re.compile(r"[A-Za-z][\w-]*")
# The shell calls these by itself, or they are builtins that the tables do not list.
_SPECIAL = re.compile(
    r"command_not_found\w*|TRAP\w*|zsh\w*|chpwd|precmd|preexec|periodic|cd|pushd|popd|unset|read|set|shift"
    r"|source|trap"
)
_SIGNALS = word_set("EXIT 0 INT TERM HUP SIGINT SIGTERM")


class Functions:
    """A line's functions and traps. A state holds a function's number under the key `NAME()`."""

    def __init__(
        self, findings: EffectList, walk: Callable[[Node, list[ShellState], str], Outcome], shell_ends: bool
    ) -> None:
        self.findings = findings
        self.walk = walk
        self.shell_ends = shell_ends
        self.defined: list[Function] = []
        #: The functions that have not been called yet, by number, and the states that they were defined in.
        self.uncalled: dict[int, list[ShellState]] = {}
        #: For each function that is running, the states in which it may return.
        self.returns: list[list[ShellState]] = []
        #: Each trap's text, whether the line may go on after it, and the states in which it may run.
        self.traps: list[tuple[str, bool, list[ShellState]]] = []

    def define(self, function: Function, states: list[ShellState]) -> list[ShellState]:
        name = re.split(r"[ \t(]", function.name)[0]
        is_taken = is_known_program(self.findings, name) or name in DECLARING or _SPECIAL.fullmatch(name)
        if is_taken or not _PLAIN_NAME.fullmatch(name):
            self._not_followed(function, states, "the function takes the place of a program")
            return states
        if function not in self.defined:
            self.uncalled[len(self.defined)] = states
            self.defined.append(function)
        return [state.having({f"{name}()": f"#{self.defined.index(function)}"}) for state in states]

    def _not_followed(self, function: Function, states: list[ShellState], reason: str) -> None:
        self.findings.part, self.findings.program = function.name, ""
        self.findings.unknown(reason)
        self.walk(function.body, [state.having(positional([])) for state in states], TEXT)

    def run(self, call: Invocation) -> Outcome | None:
        """Follows a call of a function, or `trap`. Returns None for any other command."""
        name = call.words[0]
        if name == "return" and self.returns:
            self.returns[-1].append(call.state)
        if name == "trap" and self._set_trap(call):
            self.findings.commands.append(call.words)
            return [call.state], []
        number = call.state.variables.get(f"{name}()", TEXT)
        if number == TEXT:
            return None
        if len(self.returns) > _MAX_DEPTH:
            raise Unparsed
        self.findings.commands.append(call.words)
        if call.assigned:
            self.findings.unknown("a variable is set for one call of a function")
        self.uncalled.pop(int(number[1:]), None)
        outer = {key: value for key, value in call.state.variables.items() if not key.startswith(HIDDEN)}
        inside = ShellState(call.cwd, outer | positional(call.words[1:]) | {IN_FUNCTION: "yes"})
        self.returns.append([])
        ok, failed = self.walk(self.defined[int(number[1:])].body, [inside], call.stdin)
        early = self.returns.pop()
        return [_back(call.state, s) for s in ok + early], [_back(call.state, s) for s in failed + early]

    def _set_trap(self, call: Invocation) -> bool:
        text, *signals = call.words[1:] or [""]
        text = text.replace(NUMBER, "0")
        if not self.shell_ends or not signals or not _SIGNALS.issuperset(signals) or has_marker(text):
            return False
        if text != "-":
            self.traps.append((text, not {"EXIT", "0"}.issuperset(signals), [call.state]))
        return True

    def may_exit_in(self, states: list[ShellState]) -> None:
        for _, _, seen in self.traps:
            self.findings.spend(len(seen))
            seen += [state for state in states if state not in seen]

    def finish(self) -> None:
        """Follows the traps, and the functions that only a later line could call."""
        traps, self.traps, self.shell_ends = self.traps, [], False
        for text, goes_on, states in traps:
            for state in states:
                ok, failed = self.walk(parse(text), [state], TEXT)
                if goes_on and any(_visible(after) != _visible(state) for after in ok + failed):
                    self.findings.unknown("the trap changes the shell at a time that is not known")
        while self.uncalled:
            number, states = self.uncalled.popitem()
            self._not_followed(self.defined[number], states, "the line defines a function for later")


def _visible(state: ShellState) -> tuple[str, dict[str, str]]:
    return state.cwd, {name: value for name, value in state.variables.items() if value != TEXT}


def _back(caller: ShellState, end: ShellState) -> ShellState:
    """Returns the state after a function: with the caller's arguments, and without its locals."""
    variables = {key: value for key, value in end.variables.items() if not key.startswith(HIDDEN)}
    for key, value in end.variables.items():
        if (name := key.removeprefix(HIDDEN)) != key:
            variables[name] = TEXT if f"exported {name}" in variables else value
            if value == ANY:
                del variables[name]
    variables |= {key: caller.variables.get(key, TEXT) for key in (*positional([]), IN_FUNCTION)}
    return ShellState(
        end.cwd, variables | {k: v for k, v in caller.variables.items() if k.startswith(HIDDEN)}
    )
