"""The builtins that change the shell's own state: its folder and its variables."""

import re

from custos.shell import environment
from custos.shell.expansion import Outcome, ShellState
from custos.shell.invocation import Invocation
from custos.shell.values import ANY, ITEM, LISTED, TEXT, has_marker, listed_patterns, positional, word_set

DECLARING = frozenset({"export", "local", "declare", "typeset", "readonly"})
#: Keys in a state: whether a function is running, and the start of the value that a local variable hides.
IN_FUNCTION, HIDDEN = "function?", "hidden:"
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PLAIN_SETTINGS = re.compile(r"[-+][euxvoE]+|\+[Hm]|pipefail|errexit|nounset|xtrace")
_ACTIVATES = re.compile(r"(?:^|/)[^/]*env[^/]*/bin/activate$")
# These only put installed toolchains on the PATH.
_TOOLCHAIN_SCRIPTS = word_set(
    "/.cargo/env /.nvm/nvm.sh /.sdkman/bin/sdkman-init.sh /.asdf/asdf.sh /.rvm/scripts/rvm /.local/bin/env"
)


def run_builtin(call: Invocation) -> Outcome | None:
    """Returns the states after success and after failure, or None if the command is no such builtin."""
    name, state = call.words[0], call.state
    if name == "exit" and re.fullmatch(r"exit(?: [0-9]{1,3})?", " ".join(call.words)):
        call.findings.commands.append(call.words)
        return [], []
    if name in ("cd", "pushd", "popd"):
        handler = _change_folder
    elif name in DECLARING or name == "unset":
        handler = _declare
    elif name in ("read", "set", "shift", "source", "."):
        handler = {"set": _set, "shift": _shift}.get(name, _source)
    else:
        return None
    call.findings.commands.append(call.words)
    call.findings.program = name
    if name == "read":
        return _read(call, call.words[1:])
    after = handler(call, call.words[1:])
    # Only a folder that is known to exist can't fail to be entered.
    is_sure = name in ("export", "local") or (name == "shift" and after.variables["@"] != TEXT)
    if handler is _change_folder:
        is_plain = not has_marker(after.cwd) and name != "popd"
        is_sure = after.cwd == call.findings.places.workspace or (
            is_plain and ".." not in "".join(call.words) and call.findings.can_enter(after.cwd)
        )
    return [after], [] if is_sure else [state]


def _change_folder(call: Invocation, args: list[str]) -> ShellState:
    findings, state = call.findings, call.state
    if args[:1] == ["--"]:
        args = args[1:]
    if call.words[0] == "popd":
        target = ANY if args else state.variables.get("pushed from", ANY)
    elif args == ["-"]:
        target = state.variables.get("OLDPWD", ANY)
    elif not args:
        target = findings.places.home if call.words[0] == "cd" else ANY
    else:
        target = args[0] if len(args) == 1 and args[0][:1] not in "-+" and LISTED not in args[0] else ANY
    paths = findings.resolve(state.cwd, target)
    changes = {"OLDPWD": state.cwd}
    if call.words[0] != "cd":
        changes["pushed from"] = state.cwd if call.words[0] == "pushd" else ANY
    # Past a link, `..` means one folder to `cd` and another to programs. The disk resolves what follows.
    return ShellState(paths[0] if paths else ANY, state.variables | changes)


def _declare(call: Invocation, args: list[str]) -> ShellState:
    findings, builtin = call.findings, call.words[0]
    known, changes = call.state.variables, {}
    # In a function, `unset` can bring back the value that a local variable hides.
    followed = ("export", "local") if known.get(IN_FUNCTION) == "yes" else ("export", "unset")
    if not args or args[0] in ("-p", "-x"):
        environment.note_dump(findings)
    for arg in args:
        name, equals, value = arg.partition("=")
        if not _NAME.fullmatch(name) or builtin not in followed:
            findings.unknown(f"{builtin} can change what a variable means")
        elif equals or builtin != "export":
            environment.note_assignment(findings, call.state.cwd, name, value if equals else TEXT)
            changes[name] = value if equals or builtin == "unset" else TEXT
            if builtin == "local":
                changes[HIDDEN + name] = known.get(HIDDEN + name, known.get(name, ANY))  # ANY: it was not set
            elif builtin == "unset" and f"{name}()" in known:
                changes[f"{name}()"] = TEXT
        if builtin == "export":
            changes[f"exported {name}"] = ""
    return call.state.having(changes)


def _read(call: Invocation, args: list[str]) -> Outcome:
    names = [arg for arg in args if arg != "-r"]
    names = names[2 * (names[:2] == ["-d", ""]) :] or ["REPLY"]
    if not all(map(_NAME.fullmatch, names)):
        call.findings.unknown("read has an option or a name that is not followed")
    is_whole_line = len(names) == 1 and not call.assigned.get("IFS")
    values = (listed_patterns(call.stdin) if is_whole_line else []) or [TEXT]
    for name in names:
        environment.note_assignment(call.findings, call.state.cwd, name, TEXT)
    *ok, failed = (call.state.having(dict.fromkeys(names, value)) for value in (*values, TEXT))
    return ok, [failed]


def _set(call: Invocation, args: list[str]) -> ShellState:
    if not args:
        environment.note_dump(call.findings)
    elif not all(map(_PLAIN_SETTINGS.fullmatch, args)):
        call.findings.unknown("the setting changes how the shell reads the line")
    return call.state


def _shift(call: Invocation, args: list[str]) -> ShellState:
    first, *rest = call.state.variables.get("@", "").split(ITEM)[1:] or [ANY]
    return call.state.having(positional([] if args or has_marker(first) else rest))


def _source(call: Invocation, args: list[str]) -> ShellState:
    script = args[0] if args else ANY
    home = call.findings.places.home
    if script.startswith(home) and script[len(home) :] in _TOOLCHAIN_SCRIPTS:
        return call.state
    call.run_script(script, args[1:])
    if _ACTIVATES.search(script) and not has_marker(script):
        return call.state
    # The script may set any variable. It is the project's code, so it is trusted with the folder.
    return call.state.having({name: TEXT for name in call.state.variables if " " not in name})
