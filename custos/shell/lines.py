"""Walks a line's syntax tree, through every state that the shell may be in."""

import re

from custos.shell import environment, functions, shell_builtins, syntax
from custos.shell.dispatch import run_command
from custos.shell.expansion import Expander, Outcome, ShellState
from custos.shell.findings import EffectList
from custos.shell.invocation import Invocation
from custos.shell.parser import parse
from custos.shell.syntax import Node, Redirect, Simple, Unparsed
from custos.shell.values import ANY, ITEM, LISTED, NAME, NUMBER, TEXT, array, has_marker

_MAX_STATES = 8
_MAX_SHELLS = 8
_DESCRIPTOR = re.compile(r"[0-9]+-?|-")
_COMPARISONS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
# What `|| echo 0` and the like may add to an output, which is then still a number or a commit's name.
_FALLBACKS = {
    NUMBER: re.compile(r"[0-9]*\n?"),
    NAME: re.compile(rf"(?:{NAME}|(?:origin/)?(?:main|master)|HEAD)?\n?"),
}
_DECLARATION = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")


def follow_line(findings: EffectList, line: str, cwd: str, *, shell_ends: bool = False) -> bool:
    """Adds a line's effects to `findings`. Returns False if it does not parse or is too long to follow.

    `shell_ends` says that the shell ends with the line, so that no later line changes what a trap does.
    """
    findings.part = line
    try:
        walker = _Walker(findings, shell_ends)
        walker.walk(parse(line), [ShellState(cwd)], TEXT)
        walker.functions.finish()
    except (Unparsed, RecursionError):
        findings.part, findings.program = line, ""
        findings.unknown("the line is not bash that Custos can follow")
        return False
    return True


class _Walker:
    def __init__(self, findings: EffectList, shell_ends: bool) -> None:
        self.findings = findings
        self.functions = functions.Functions(findings, self.walk, shell_ends)
        self.shells = 0
        #: What the last command printed, as far as it is known.
        self.output = TEXT
        #: The states in which `break` or `continue` ran.
        self.jumps: list[ShellState] = []

    def walk(self, node: Node, states: list[ShellState], stdin: str) -> Outcome:
        self.findings.spend(5 * len(states) or 5)
        self.functions.may_exit_in(states)
        # Code that seems unreachable is judged too, in case the shell differs.
        states = _merged(states) or [ShellState(ANY)]
        if isinstance(node, Simple):
            outcomes, outputs = [], set()
            for state in states:
                self.findings.spend(len(node.source) // 64)
                outcomes.append(self.simple(node, state, stdin))
                outputs.add(self.output)
            self.functions.may_exit_in([s for ok, failed in outcomes for s in ok + failed])
            self.output = outputs.pop() if len(outputs) == 1 else TEXT
            return [s for ok, _ in outcomes for s in ok], [s for _, failed in outcomes for s in failed]
        if isinstance(node, syntax.Pipeline):
            for command in node.commands:
                ok, failed = self.walk(command, states, stdin)
                stdin = self.output
            if len(node.commands) > 1:  # zsh runs the last command in the shell itself, and bash does not
                ok = failed = states + ok + failed
            return (failed, ok) if node.negated else (ok, failed)
        if isinstance(node, syntax.AndOr):
            return self.and_or(node, states, stdin)
        outcome = self.compound(node, states, stdin)
        self.output = TEXT
        return outcome

    def and_or(self, node: syntax.AndOr, states: list[ShellState], stdin: str) -> Outcome:
        ok, failed = self.walk(node.first, states, stdin)
        output = self.output
        for operator, command in node.rest:
            good, bad = self.walk(command, (ok if operator == "&&" else failed) or ok + failed, stdin)
            ok, failed = (good, failed + bad) if operator == "&&" else (ok + good, bad)
            ok, failed = _merged(ok), _merged(failed)
            fits = _FALLBACKS.get(output)
            output = output if fits and fits.fullmatch(self.output) else TEXT
        self.output = output
        return ok, failed

    def compound(self, node: Node, states: list[ShellState], stdin: str) -> Outcome:
        match node:
            case syntax.Block():
                ok = states
                failed: list[ShellState] = []
                for statement in node.statements:
                    ok, failed = self.walk(statement, ok + failed, stdin)
                return ok, failed
            case syntax.Subshell():
                self.walk(node.body, states, stdin)
            case syntax.Redirected():
                inputs = {
                    self.redirect(node.redirects, self.expander(s, node.source), stdin)[0] for s in states
                }
                is_list = len(inputs) == 1 and min(inputs).endswith(LISTED)
                ok, failed = self.walk(node.body, states, min(inputs) if is_list else TEXT)
                return ok, failed + states
            case syntax.If():
                ok, failed = self.walk(node.condition, states, stdin)
                then = self.walk(node.then, ok or failed, stdin)
                otherwise = self.walk(node.otherwise, failed or ok, stdin)
                return then[0] + otherwise[0], then[1] + otherwise[1]
            case syntax.While():
                states = self.repeat([node.condition, node.body], states, stdin, {})
            case syntax.For():
                states = [after for state in states for after in self.for_loop(node, state, stdin)]
            case syntax.Case():
                states = [self.test(node.words, node.source, state) for state in states]
                ends = [self.walk(branch, states, stdin) for branch in node.branches]
                states = states + [state for ok, failed in ends for state in ok + failed]
            case syntax.Test():
                states = [self.test(node.words, node.source, state) for state in states]
            case syntax.Function():
                return self.functions.define(node, states), []
        return states, states

    def for_loop(self, node: syntax.For, state: ShellState, stdin: str) -> list[ShellState]:
        expander = self.expander(state, node.source)
        values = [field for word in node.words for field in expander.fields(word)]
        states = [expander.state]
        ends: list[ShellState] = []
        for value in values or [TEXT]:
            self.findings.part = node.source
            environment.note_assignment(self.findings, state.cwd, node.name, value)
            setting = {node.name: value.removesuffix(LISTED).replace(ANY, TEXT)}
            if has_marker(value) or not values:
                states = self.repeat([node.body], states, stdin, setting)
                continue
            outer, self.jumps = self.jumps, []
            ok, failed = self.walk(node.body, [each.having(setting) for each in states], stdin)
            states, ends = ok + failed + self.jumps, ends + self.jumps
            self.jumps = outer + self.jumps
        return _merged(states + ends)

    def repeat(
        self, nodes: list[Node], states: list[ShellState], stdin: str, setting: dict[str, str]
    ) -> list[ShellState]:
        """Walks a loop until a round reaches no new state, and returns the states that it may end in."""
        seen, rounds = _merged(states), 0
        while True:
            machine = self.machine()
            current, reached = [state.having(setting) for state in seen], list(seen)
            for node in nodes:
                ok, failed = self.walk(node, current, stdin)
                current = ok + failed if node is nodes[-1] or not self.reads_a_line(node) else ok
                reached += ok + failed + self.jumps
            rounds += 1
            reached = _merged(reached) if rounds < 3 else [_widened(reached)]
            if reached == seen and machine == self.machine():
                return seen
            seen = reached

    def machine(self) -> object:
        """Returns what a loop's round may have changed outside the shell."""
        findings = self.findings
        return (
            findings.last_switch,
            set(findings.new_links),
            bool(findings.places.existing_paths) and findings.has_only_read(),
        )

    @staticmethod
    def reads_a_line(node: Node) -> bool:
        return isinstance(node, Simple) and bool(node.words) and syntax.bare_text(node.words[0]) == "read"

    def test(self, words: list[syntax.Word], source: str, state: ShellState) -> ShellState:
        expander = self.expander(state, source)
        values = [expander.value(word) for word in words]
        for at, value in enumerate(values):
            if value in _COMPARISONS:
                expander.arithmetic(" ".join(values[max(at - 1, 0) : at] + values[at + 1 : at + 2]))
            elif value in ("-v", "-R"):
                self.findings.unknown("testing a variable by name can run commands")
        return expander.state

    def expander(self, state: ShellState, source: str) -> Expander:
        self.findings.part, self.findings.program = source, ""
        return Expander(self.findings, state, self.output_of)

    def output_of(self, node: Node, state: ShellState) -> str:
        outer = self.findings.part, self.findings.program
        self.walk(node, [state], TEXT)
        self.findings.part, self.findings.program = outer
        return self.output

    def inner_shell(self, line: str, state: ShellState) -> None:
        """Follows the line that `sh -c` and the like run."""
        self.shells += 1
        if self.shells > _MAX_SHELLS:
            raise Unparsed
        self.output_of(parse(line), state)
        self.shells -= 1

    def simple(self, node: Simple, state: ShellState, stdin: str) -> Outcome:
        findings, expander = self.findings, self.expander(state, node.source)
        declares = bool(node.words) and syntax.bare_text(node.words[0]) in shell_builtins.DECLARING
        words: list[str] = []
        for word in node.words:
            head = word[0]
            if (
                declares
                and isinstance(head, syntax.Text)
                and not head.quoted
                and _DECLARATION.match(head.text)
            ):
                name, _, rest = head.text.partition("=")
                words.append(f"{name}={expander.value([syntax.Text(rest, False), *word[1:]])}")
            else:
                fields = expander.fields(word)
                findings.spend(len(fields))
                words += fields
        before, assigned = expander.state, {}
        for assignment in node.assignments:
            assigned[assignment.name] = value = _assigned_value(assignment, expander)
            expander.state = expander.state.having({assignment.name: value})
            if assignment.name != "IFS" or words[:1] != ["read"]:
                environment.note_assignment(findings, state.cwd, assignment.name, value)
        after = expander.state
        if words:
            expander.state = before
        stdin, keeps_output = self.redirect(node.redirects, expander, stdin)
        self.output = TEXT
        if not words:
            return [expander.state], [expander.state]
        if words == ["exec"] and any(r.operator[0] == "<" or r.descriptor == "0" for r in node.redirects):
            findings.unknown("it changes the shell's own input")
        call = Invocation(findings, words, expander.state, stdin, assigned, self.inner_shell)
        if words[0] in ("break", "continue"):
            self.jumps.append(call.state)
        outcome = self.functions.run(call) or shell_builtins.run_builtin(call)
        if outcome is None:
            run_command(call)
            outcome = [call.state.having(call.changes)], [call.state]
        elif assigned and words[0] != "read":  # some shells keep what is assigned before a builtin
            outcome = outcome[0] + [after], outcome[1]
        self.output = call.output if keeps_output else TEXT
        return (outcome[0], outcome[1] + [expander.state]) if node.redirects else outcome

    def redirect(self, redirects: list[Redirect], expander: Expander, stdin: str) -> tuple[str, bool]:
        """Notes redirections. Returns the standard input, and whether the output goes where it did."""
        keeps_output = True
        for redirect in redirects:
            operator, descriptor = redirect.operator, redirect.descriptor
            if operator.startswith("<<"):
                text = expander.value(redirect.target) + "\n" * (operator == "<<<")
                stdin = text if descriptor in ("", "0") else stdin
                continue
            for target in expander.fields(redirect.target):
                if operator.endswith("&") and _DESCRIPTOR.fullmatch(target):
                    keeps_output = False
                else:
                    if operator[0] == "<":
                        self.findings.file("read", expander.state.cwd, target)
                    if ">" in operator:
                        self.findings.file("write", expander.state.cwd, target)
                    keeps_output &= operator == "<" or (descriptor, target) == ("2", "/dev/null")
            stdin = TEXT if operator[0] == "<" or descriptor == "0" else stdin
            part, *more = redirect.target
            if (descriptor, operator, more) == ("", "<", []) and getattr(part, "is_file", False):
                stdin = self.output  # `< <(find …)`
        return stdin, keeps_output


def _assigned_value(assignment: syntax.Assignment, expander: Expander) -> str:
    if not assignment.is_array:
        value = expander.value(assignment.values[0])
        return TEXT if assignment.appends else value
    items = [field for word in assignment.values for field in expander.fields(word)]
    expander.findings.spend(len(items))
    earlier = expander.state.variables.get(assignment.name, TEXT) if assignment.appends else ""
    return earlier + array(items) if items and earlier[:1] in ("", ITEM) else TEXT


def _merged(states: list[ShellState]) -> list[ShellState]:
    """Drops repeats. Of too many states, keeps only what all agree on."""
    if len(states) < 2:
        return states
    distinct: list[ShellState] = []
    for state in states:
        if state not in distinct:
            distinct.append(state)
            if len(distinct) > _MAX_STATES:
                return [_widened(states)]
    return distinct


def _widened(states: list[ShellState]) -> ShellState:
    variables = {}
    for name in {name for state in states for name in state.variables}:
        values = {state.variables.get(name, TEXT) for state in states}
        are_numbers = all(value == NUMBER or value.isdecimal() for value in values)
        variables[name] = values.pop() if len(values) == 1 else NUMBER if are_numbers else TEXT
    return ShellState(
        states[0].cwd if all(state.cwd == states[0].cwd for state in states) else ANY, variables
    )
