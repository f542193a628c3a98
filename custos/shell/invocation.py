"""One run of a program, and the ways in which its analysis notes what it does."""

import re
from collections.abc import Callable, Sequence

from custos.shell import environment
from custos.shell.effects import Kind
from custos.shell.expansion import ShellState
from custos.shell.findings import EffectList
from custos.shell.specs import Arguments
from custos.shell.values import ANY, TEXT, has_marker, has_unknown, has_wildcard, positional, shown

_TASK_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_RELEASING = re.compile(
    r"(?:re|un|pre|post|auto)?(?:deploy|release|publish)\w*|ship|upload|push|promote|rollout|rollback|provision"
    r"|destroy|teardown|nuke|wipe|purge|drop|flush|truncate|terraform|tf|infra"
)
# Here `release` is the kind of build, as against `debug`.
_RELEASE_BUILD = re.compile(
    r"(?:(?<=:)|^)(?:(?:assemble|bundle|compile)(?:[A-Z][a-z]+)?Release|build[:_-]release$)"
)
_CHECKING = frozenset({"test", "tests", "spec", "lint", "check", "validate", "verify"})
_PRODUCTION = frozenset({"prod", "production", "staging"})
_OUTSIDE = re.compile(
    r"/(?:~|home|Users|root|etc|usr|var|opt|srv|bin|dev|proc|mnt|tmp|private|Library)(?:/|$)|/$"
)
_WRITING = re.compile(r"-[wio]$|--?(?:write|fix|in-?place|out|dest|target-dir|basetemp|prefix)|f(?:or)?ma?t$")
_CODE = re.compile(
    r"\.(?:py|[cm]?[jt]sx?|go|rs|rb|sh|php|c|cc|cpp|swift|kt|java|jar|dll|csproj|gradle|mk|toml|so)$|[Mm]akefile$"
)


def names_a_release(task: str) -> bool:
    """Says whether a task is named for deploying, releasing, publishing or destroying."""
    words = [word.lower() for word in _TASK_WORDS.findall(_RELEASE_BUILD.sub("build", task))]
    if words and words[0] in _CHECKING and "and" not in words:
        return False
    resets_data = "reset" in words and bool({"db", "database"} & set(words))
    for_production = bool(_PRODUCTION & set(words)) and "build" not in words
    return resets_data or for_production or any(map(_RELEASING.fullmatch, words))


class Invocation:
    """A command whose words are expanded."""

    def __init__(
        self,
        findings: EffectList,
        words: list[str],
        state: ShellState,
        stdin: str,
        assigned: dict[str, str],
        inner_shell: Callable[[str, ShellState], None],
    ) -> None:
        self.findings = findings
        self.words = words
        self.state = state
        self.cwd = state.cwd
        self.stdin = stdin
        #: Variables that are set for this command alone.
        self.assigned = assigned
        self.inner_shell = inner_shell
        #: The table's name for the command, such as `git push`, and its arguments after that name.
        self.name = ""
        self.args: list[str] = []
        self.arguments = Arguments()
        #: What it prints, and what it changes in the state if it succeeds.
        self.output = TEXT
        self.changes: dict[str, str] = {}
        #: The name is a script of the project unless it is a known program.
        self.may_be_a_script = False
        #: Commands that it runs in turn.
        self.inner: list[Invocation] = []

    @property
    def operands(self) -> list[str]:
        return self.arguments.operands

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.arguments.options)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.arguments.options if name in names]

    def add(self, kind: Kind, **fields: str) -> None:
        self.findings.add(kind, **{"task": self.name.partition(" ")[2], **fields})

    def unknown(self, detail: str) -> None:
        self.add("unknown", detail=detail)

    def files(self, access: str, words: Sequence[str], *, whole_folder: bool = False) -> None:
        for word in words:
            if word != "-" or access in ("write", "delete"):
                self.findings.file(access, self.cwd, word, whole_folder=whole_folder)

    def move_to(self, folder: str) -> None:
        paths = self.findings.resolve(self.cwd, folder)
        self.cwd = paths[-1] if paths else ANY

    def switch_branch(self, branch: str) -> None:
        """Notes that this branch is checked out if the command succeeds."""
        self.findings.last_switch = self.findings.part
        self.changes |= {"git branch": branch, "git switch": self.findings.part}

    def branch(self) -> str:
        """Returns the branch that is checked out, or "" if it is not known."""
        places, known = self.findings.places, self.state.variables
        # Another folder may hold another work tree, and a subshell's checkout outlasts it.
        top = "" if "worktrees/" in places.cwd[len(places.root(places.cwd)) :] else places.root(places.cwd)
        if self.cwd not in (places.cwd, top) or known.get("git switch", "") != self.findings.last_switch:
            return ""
        branch = known.get("git branch", places.branch)
        return "" if has_marker(branch) else branch

    def run(self, words: Sequence[str], *, stdin: str | None = None) -> None:
        """Notes that the command runs another."""
        self.findings.spend(len(words))
        if words:
            state = ShellState(self.cwd, self.state.variables)
            stdin = self.stdin if stdin is None else stdin
            self.inner.append(
                Invocation(self.findings, [*words], state, stdin, self.assigned, self.inner_shell)
            )

    def run_installed(self, folder: str, words: Sequence[str]) -> bool:
        """Notes that a program runs from this folder of the project, if the context says that it is there."""
        program = f"{folder}/{words[0]}"
        homes = [cwd for cwd in (self.cwd, self.findings.places.root(self.cwd)) if cwd]
        found = [
            cwd
            for cwd in homes
            if re.fullmatch(r"\w[\w.-]*", words[0]) and self.findings.exists(cwd, program)
        ]
        if found:
            self.run([f"{found[0]}/{program}", *words[1:]])
        return bool(found)

    def run_line(self, line: str, arguments: Sequence[str] = ()) -> None:
        """Notes that the command has a shell run a line."""
        if has_marker(line):
            self.add("run_other", detail="a shell runs text that is not known in advance")
            self.findings.commands.append([ANY])
            return
        # A new shell sees only exported variables, and `eval` sees all: so the others are not known.
        known = self.state.variables
        variables = {n: v if " " in n or f"exported {n}" in known else TEXT for n, v in known.items()}
        variables |= self.assigned | {f"exported {name}": "" for name in self.assigned}
        variables |= {"0": arguments[0] if arguments else TEXT}
        variables |= positional([ANY] if arguments and has_marker(arguments[0]) else arguments[1:])
        self.inner_shell(line, ShellState(self.cwd, variables))

    def run_project(self, task: str = "", *, at: str = ".", label: str = "") -> None:
        """Notes that code in the folder or file `at` runs. It is the project's only inside the workspace."""
        findings, paths = self.findings, self.findings.resolve(self.cwd, at)
        task = task or self.name.partition(" ")[2]
        if not paths:
            self.add("run_other", task=task, detail="it is not known where the code is")
        for path in paths:
            place = findings.places.place(path)
            # A virtual environment's python is a link to an installed one.
            if place == "workspace" or path is paths[0] or place != "installed":
                is_own = place == "workspace" or self.state.variables.get(f"built {path}") == "yes"
                kind: Kind = "run_project" if is_own else "run_other"
                self.add(kind, path=path, place=place, task=task, label=label)
        known = self.state.variables
        exported = {name: value for name, value in known.items() if f"exported {name}" in known}
        for name, value in (exported | self.assigned).items():
            environment.note_passed(findings, name, value)

    def build(self, output: str) -> None:
        """Notes that, if the command succeeds, this file is a program made of the project's code."""
        self.changes |= {f"built {path}": "yes" for path in self.findings.resolve(self.cwd, output)}

    def run_tasks(self, tasks: Sequence[str]) -> None:
        for task in tasks or [""]:
            if has_unknown(task) or has_wildcard(task):
                self.unknown("the task's name is not known in advance")
            self.run_project(task, label="release" if names_a_release(task) else "")

    def run_script(self, script: str, args: Sequence[str]) -> None:
        """Notes that a file runs with these arguments."""
        if script == "-" or script.startswith("/dev/"):
            self.add("run_other", detail="the program comes from its input")
            return
        if "://" in script:
            self.add("run_other", url=script, place="outside", detail="a program is fetched to be run")
            return
        if re.search(r"custos/(?:hooks|cli|__main__)", script):
            self.add("change_machine", label="gate", detail="it runs a part of Custos")
        *_, folder, name = ["", *script.split("/")]
        verbs = [arg for arg in args if re.fullmatch(r"[\w:-]+|--(?:env|stage|target)\w*=\w+", arg)][:3]
        names = [name, *verbs] + [folder] * (folder in ("deploy", "release") and "target/" not in script)
        self.run_project(shown(name), at=script, label="release" if any(map(names_a_release, names)) else "")
        if has_wildcard(script) or self.findings.places.label("/" + script, "", "read"):
            self.files("read", [script])
        self.pass_to_project(args)

    def pass_to_project(self, args: Sequence[str]) -> None:
        """Notes the arguments of the project's code that name secrets, settings, or places outside it."""
        places = self.findings.places
        writes = any(map(_WRITING.match, self.words[1:])) or self.name in ("black", "isort", "rustfmt")
        for arg in args:
            word = arg.partition("=")[2] if "=" in arg else arg[2:] if arg[:1] == "-" else arg
            if has_unknown(word):
                self.unknown("an argument is not known in advance")
            elif "://" in word:
                environment.note_passed(self.findings, "an argument", word)
            elif _OUTSIDE.match(word) or word.startswith((places.home, "..")) or "/../" in word:
                paths = self.findings.resolve(self.cwd, word)
                place = places.place(paths[0]) if paths else "outside"
                if place == "temp" and _CODE.search(word):
                    self.run_project(at=word)
                self.files("write" if writes or place == "outside" else "read", [word])
            elif "." in word.rpartition("/")[2] and " " not in word:
                access = "write" if writes or (arg[:1] == "-" and "config" not in arg) else "read"
                if places.label("/" + word, "", access):
                    self.files(access, [word])
