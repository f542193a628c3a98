"""Finds a command in the tables, and notes what its spec says."""

import re
from typing import cast

from custos.shell.effects import KINDS, Kind
from custos.shell.findings import EffectList
from custos.shell.invocation import Invocation
from custos.shell.programs import COMMANDS, PARENTS
from custos.shell.specs import Entry, Spec, read_arguments, read_spec
from custos.shell.values import (
    COUNTED,
    NUMBER,
    TEXT,
    has_marker,
    has_wildcard,
    is_known_by_line,
    shown,
    word_set,
)

_VERSIONED = re.compile(
    r"(python|pypy|pip|pytest|ruby|node|gcc|g\+\+|gfortran|clang(?:\+\+|-format|-tidy)?|php|lua|go)"
    r"-?[0-9][0-9.]*"
)
# In these folders of a workspace, and under these names, a file is the well-known program.
_KNOWN_IN_WORKSPACE = re.compile(
    r"(?:env[^/]*/bin|node_modules/\.bin|vendor/bin)/[^/]+$|(?:^|/)(?:gradlew|mvnw|rails|rake|bundle|custos)$"
)
_SUBCOMMAND = re.compile(r"[a-z][a-z-]*")
_SHOWS_VERSION = word_set(
    "gem:-v bundle:-v rails:-v mvn:-v gradle:-v docker:-v deno:-v tsc:-v rustc:-V uv:-V pip:-V "
    "javac:-version perl:-v make:-v python:-VV terraform:-version terraform:-v tofu:-version ffmpeg:-version "
    "ffprobe:-version psql:-V mysql:-V sqlite3:-version git:-v "
    "poetry:-V composer:-V lua:-v elixir:-v podman:-v "
    "docker-compose:-v php:-m cargo:--list rustup:-V tmux:-V ssh:-V nginx:-v curl:-V claude:-v npx:-v "
    "node:-v npm:-v pnpm:-v yarn:-v bun:-v ruby:-v php:-v python:-V cargo:-V java:-version"
)
# Whatever the subcommand, these programs only explain it when `--help` follows it at once.
_EXPLAINS = word_set("git docker podman docker-compose kubectl helm uv pip poetry rustup npm terraform tofu")
_HAS_HELP_COMMAND = _EXPLAINS | word_set("go cargo gh glab gem")
_MAX_WRAPPERS = 16


def is_known_program(findings: EffectList, name: str) -> bool:
    is_own = any(key.split()[:1] == [name] for key in findings.own_programs)
    return is_own or name in COMMANDS or name in PARENTS or bool(_VERSIONED.fullmatch(name))


def run_command(call: Invocation, depth: int = 0) -> None:
    """Notes the effects of a command, and of those that it runs."""
    findings, word = call.findings, call.words[0]
    findings.spend(len(call.words))
    findings.commands.append(call.words)
    program = word.rpartition("/")[2]
    findings.program = shown(program)
    if has_marker(program) or depth > _MAX_WRAPPERS:
        findings.commands.append([TEXT])
        call.unknown("the program's name is not known in advance")
        return
    if program != word:
        findings.commands.append([program, *call.words[1:]])
        paths = findings.resolve(call.cwd, word)
        if not paths or findings.places.place(paths[0]) != "installed":
            is_known = program in COMMANDS or program in PARENTS or _VERSIONED.fullmatch(program)
            if not (is_known and _KNOWN_IN_WORKSPACE.search(word)):
                call.run_script(word, call.words[1:])
                return
            call.run_project(at=word)
    if not _run_own_program(call, program):
        versioned = _VERSIONED.fullmatch(program)
        _run_known_program(call, versioned[1] if versioned else program)
    for inner in call.inner:
        run_command(inner, depth + 1)


def _run_own_program(call: Invocation, program: str) -> bool:
    """Applies the policy's `programs`, where the longest matching entry wins."""
    own, words = call.findings.own_programs, [program, *call.words[1:]]
    entries = [key for key in own if key.split()[:1] == [program]]
    matching = [key for key in entries if words[: len(key.split())] == key.split()]
    if not matching:
        return False
    call.name = max(matching, key=len)
    kind, rest = own[call.name], words[len(call.name.split()) :]
    longer = [key.split()[-1] for key in entries if len(key) > len(call.name)]
    if longer and any(arg in longer or has_marker(arg) for arg in rest):
        call.unknown("it is not clear which of the policy's programs this is")
    if kind in ("read", "write", "delete"):
        paths = [arg.partition("=")[2] if arg[:1] == "-" else arg for arg in rest]
        call.files(kind, [path for path in paths if path] or ["."], whole_folder=True)
    elif kind == "run_project":
        call.run_project()
        call.pass_to_project(rest)
    elif kind != "none":
        call.add(kind if kind in KINDS else "unknown", place="outside" if kind == "fetch" else "")
    return True


def _run_known_program(call: Invocation, name: str) -> None:
    args = call.words[1:]
    if name not in COMMANDS and name not in PARENTS:
        if not call.may_be_a_script:
            call.unknown("the program is not known")
        return
    if _only_helps(name, args):
        return
    while name in PARENTS:
        if _only_helps(name, args):
            return
        spec = read_spec(_text(COMMANDS.get(name, "")))
        if name == "cargo" and args and re.fullmatch(r"\+[\w.-]+", args[0]):  # a toolchain's name
            args = args[1:]
        leading = read_arguments(spec, args, options_first=True)
        verb = leading.operands[0] if leading.operands else ""
        child = next(
            (key for key in (f"{name} {verb}", f"{name} *") if key in COMMANDS or key in PARENTS), ""
        )
        if not verb and (spec.effects or (args and name == "dotnet")):
            break
        call.name, call.arguments = name, leading
        _note_options(call, spec)
        if not isinstance(parent := COMMANDS.get(name, ""), str):
            parent[1](call)
        call.findings.commands.append([*name.split(), *leading.operands])
        if leading.problem:  # the option may have a value, and the subcommand may be a later word
            call.findings.commands.append([*name.split(), *leading.operands[1:]])
        if not verb or not child or has_marker(verb):
            call.unknown("the subcommand is not known")
            return
        name, args = child, leading.operands[child != f"{name} *" :]
    if _only_helps(name, args):
        return
    call.name, call.args = name.removesuffix(" *"), args
    entry = COMMANDS[name]
    _apply(call, read_spec(_text(entry)))
    if not isinstance(entry, str):
        entry[1](call)


def _only_helps(name: str, args: list[str]) -> bool:
    """Says whether a command only prints its help. Some, such as `make`, run the project's code even so."""
    program = name.partition(" ")[0]
    if name in _HAS_HELP_COMMAND and args[:1] == ["help"] and all(map(_SUBCOMMAND.fullmatch, args)):
        return True
    if args[1:] == ["--help"] and (program in _EXPLAINS or (program in ("gh", "glab") and " " in name)):
        return bool(_SUBCOMMAND.fullmatch(args[0])) and name in PARENTS
    if len(args) != 1 or name.endswith("*"):
        return False
    if args == ["--help"]:
        return not re.search("run_project|<task>|change_machine", _text(COMMANDS.get(name, "")))
    return (args == ["--version"] and " " not in name) or f"{name}:{args[0]}" in _SHOWS_VERSION


def _text(entry: Entry) -> str:
    return entry if isinstance(entry, str) else entry[0]


def _apply(call: Invocation, spec: Spec) -> None:
    last = spec.roles[-1] if spec.roles else "text"
    call.arguments = read_arguments(spec, call.args, options_first=last in ("command", "script", "rest"))
    _note_options(call, spec)
    operands = call.operands
    for effect in spec.effects:
        _note_effect(call, effect)
    for role, operand in zip(spec.roles[:-1], operands, strict=False):
        _note(call, role, operand)
    rest = operands[max(len(spec.roles) - 1, 0) :]
    if last == "command":
        call.run(rest)
        if call.arguments.problem:  # the option may have a value
            call.run(rest[1:])
    elif last == "script" and rest:
        call.run_script(rest[0], rest[1:])
    elif last == "task":
        call.run_tasks(rest)
    else:
        for operand in rest or ["."] * (last == "list"):
            _note(call, last, operand)
    if "run_project" in spec.effects or last == "task":
        call.pass_to_project(call.args)
    if spec.prints == "number" and all(re.fullmatch(r"[\w./-]+", operand) for operand in operands):
        call.output = COUNTED if operands else NUMBER
    elif spec.prints == "filter" and not rest and is_known_by_line(call.stdin):
        whole = ("-n", "-r", "-u", *(("-z", "-V", "-f", "-k", "-t") if call.name == "sort" else ()))
        is_whole_lines = all(name in whole for name, _ in call.arguments.options)
        call.output = call.stdin if is_whole_lines else TEXT


def _note_options(call: Invocation, spec: Spec) -> None:
    if call.arguments.problem:
        call.unknown(call.arguments.problem)
    for name, value in call.arguments.options:
        if role := spec.options.get(name, ("", ""))[1]:
            _note(call, role, value)


def _note(call: Invocation, role: str, word: str) -> None:
    if role in ("list", "read", "write", "delete"):
        call.files(role, [word] if word != "-" else [], whole_folder=bool(has_wildcard(word)))
    elif role == "make_folder":
        call.files(role, [word])
    elif role == "build":
        call.files("write", [word])
        call.build(word)
    elif role == "search":
        call.findings.search(call.cwd, word)
    elif role == "url":
        call.findings.request("fetch", word)
    elif role == "folder":
        call.move_to(word)
    elif role == "code":
        call.run_script(word, [])
    elif role == "task":
        call.run_tasks([word])
    elif role not in ("text", "rest"):
        _note_effect(call, role)


def _note_effect(call: Invocation, effect: str) -> None:
    kind, _, label = effect.partition(":")
    if kind == "run_project":
        call.run_project(label=label)
    elif kind == "secret":
        call.add("read", label="secret", detail=f"what `{call.name}` prints")
    elif kind == "fetch":
        call.add("fetch", place=label or "outside")
    elif kind == "repository":  # `repository:read` or `repository:write`, in the command's folder
        call.files("list" if label == "read" else "write", ["."])
    else:
        call.add(cast(Kind, kind), label=label)
