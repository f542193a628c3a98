"""The builtins that change the shell's own state: its folder and its variables."""

import re

from custos.shell import environment
from custos.shell.expansion import State
from custos.shell.invocation import Invocation
from custos.shell.values import ANY, LISTED, TEXT, has_marker, word_set

DECLARING = frozenset({"export", "local", "declare", "typeset", "readonly"})
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PLAIN_SETTINGS = re.compile(r"[-+][euxvo]+|pipefail|errexit|nounset|xtrace")
_ACTIVATES = re.compile(r"(?:^|/)[^/]*env[^/]*/bin/activate$")
# These only put installed toolchains on the PATH.
_TOOLCHAIN_SCRIPTS = word_set(
    "/.cargo/env /.nvm/nvm.sh /.sdkman/bin/sdkman-init.sh /.asdf/asdf.sh /.rvm/scripts/rvm /.local/bin/env"
)


def run_builtin(call: Invocation) -> tuple[list[State], list[State]] | None:
    """Returns the states after success and after failure, or None if the command is no such builtin."""
    name, state = call.words[0], call.state
    if name in ("cd", "pushd", "popd"):
        handler = _change_folder
    elif name in DECLARING or name == "unset":
        handler = _declare
    elif name in ("read", "set", "shift", "source", "."):
        handler = {"read": _read, "set": _set, "shift": _shift}.get(name, _source)
    else:
        return None
    call.findings.commands.append(call.words)
    call.findings.program = name
    after = handler(call, call.words[1:])
    # Only a folder that is known to exist can't fail to be entered.
    is_sure = after.cwd == call.findings.places.workspace if handler is _change_folder else name == "export"
    return [after], [] if is_sure else [state, after] if name == "read" else [state]


def _change_folder(call: Invocation, args: list[str]) -> State:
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
    return State(paths[0] if paths else ANY, state.variables | changes)


def _declare(call: Invocation, args: list[str]) -> State:
    findings, builtin = call.findings, call.words[0]
    changes = {}
    if not args or args[0] in ("-p", "-x"):
        environment.note_dump(findings)
    for arg in args:
        name, equals, value = arg.partition("=")
        if not _NAME.fullmatch(name) or builtin not in ("export", "unset"):
            findings.unknown(f"{builtin} can change what a variable means")
        elif equals or builtin == "unset":
            environment.note_assignment(findings, call.state.cwd, name, value if equals else TEXT)
            changes[name] = value
        if builtin == "export":
            changes[f"exported {name}"] = ""
    return call.state.having(changes)


def _read(call: Invocation, args: list[str]) -> State:
    names = [arg for arg in args if arg != "-r"] or ["REPLY"]
    if not all(map(_NAME.fullmatch, names)):
        call.findings.unknown("read has an option or a name that is not followed")
    is_one_file = len(names) == 1 and call.stdin.endswith(LISTED) and not call.assigned.get("IFS")
    value = call.stdin.removesuffix(LISTED) if is_one_file else TEXT
    for name in names:
        environment.note_assignment(call.findings, call.state.cwd, name, value)
    return call.state.having(dict.fromkeys(names, value))


def _set(call: Invocation, args: list[str]) -> State:
    if not args:
        environment.note_dump(call.findings)
    elif not all(map(_PLAIN_SETTINGS.fullmatch, args)):
        call.findings.unknown("the setting changes how the shell reads the line")
    return call.state


def _shift(call: Invocation, args: list[str]) -> State:
    return call.state.having({name: TEXT for name in call.state.variables if name.isdecimal()})


def _source(call: Invocation, args: list[str]) -> State:
    script = args[0] if args else ANY
    home = call.findings.places.home
    if script.startswith(home) and script[len(home) :] in _TOOLCHAIN_SCRIPTS:
        return call.state
    call.run_script(script, args[1:])
    if _ACTIVATES.search(script) and not has_marker(script):
        return call.state
    # The script may set any variable. It is the project's code, so it is trusted with the folder.
    return call.state.having({name: TEXT for name in call.state.variables if " " not in name})
