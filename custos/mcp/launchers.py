"""Seeing past launchers such as `npx`, to the program that a command line runs."""

import os
import re

_RUNNERS = r"npx|npm|pnpm|yarn|bunx|uvx?|pipx|env"
_INTERPRETER = re.compile(r"node|[Pp]ython[\d.]*")
_SHELL = re.compile(r"(?:a|ba|da|k|z|fi|t?c)?sh")
_LAUNCHER = re.compile(
    rf"{_RUNNERS}|pnpx|poetry|pdm|hatch|pixi|conda|mamba|micromamba|mise|direnv|"
    r"sudo|doas|nice|nohup|setsid|timeout|time|stdbuf|disclaimer|op|doppler|dotenvx?"
)
#: Not every launcher is here: `docker run mcp/time` runs a server that is named like one.
_NOT_A_SERVER = re.compile(rf"{_RUNNERS}|{_INTERPRETER.pattern}|bun|deno|docker|podman|run|exec|dlx")
# A file, module, package or image. It goes on the ledger, so it is never an option or a NAME=value.
_PROGRAM = re.compile(r"(?!-)(?:[^=]*/)?([\w.-]*[a-z][\w.-]*)(?:(?:@|:|==)[\w.:^~-]+)?")


def server_id(command: list[str]) -> str:
    """Return what `command` runs, less its launcher, folder and version, so that an upgrade keeps it."""
    names = (found[1] for word in command if (found := _PROGRAM.fullmatch(word)))
    return next((name for name in names if not _NOT_A_SERVER.fullmatch(name)), "upstream")[:256]


def is_launcher(words: list[str]) -> bool:
    """Tell whether a process with this command line only starts another program."""
    # npm shows its whole command as one word, and a script's name comes after its interpreter's.
    program, script = (os.path.basename(word) for word in [*words, "", ""][:2])
    if _SHELL.fullmatch(program):  # One without a command or a script is a person's, and so the client.
        return any(not word.startswith("-") for word in words[1:])
    if _INTERPRETER.fullmatch(program):
        return bool(_LAUNCHER.fullmatch(re.sub(r"(?:-cli)?\.[cm]?js$", "", script)))
    return bool(_LAUNCHER.fullmatch(program) or (words and words[0].startswith("npm ")))
