"""The session of a stdio server: one for all the servers that one client process started."""

import hashlib
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

#: Programs that only start another program.
_LAUNCHER = re.compile(
    r"npx|npm|pnpm|pnpx|yarn|bunx|uvx?|pipx|poetry|pdm|hatch|pixi|conda|mamba|micromamba|mise|direnv|"
    r"env|sudo|doas|nice|nohup|setsid|timeout|time|stdbuf|disclaimer|op|doppler|dotenvx?"
)
_SHELL = re.compile(r"(?:a|ba|da|k|z|fi|t?c)?sh")
_INTERPRETER = re.compile(r"node|[Pp]ython[\d.]*")


class _Process(NamedTuple):
    parent: int
    #: With the process id, this names one process, though ids are used again.
    started: str
    words: list[str]


def client_session() -> str:
    """Return a session name that lasts as long as the nearest ancestor that is not a launcher.

    Where no such process can be seen, as in a container, all share one name until the machine restarts.
    """
    pid, identity = os.getppid(), ""
    while process := _read(pid):
        if not (_is_launcher(process.words) or _passes_our_pipes_on(pid, process.words)):
            identity = f"{pid} {process.started}"
            break
        pid = process.parent
    boot = ""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return "mcp-" + hashlib.sha256(f"{os.uname().nodename} {boot} {identity}".encode()).hexdigest()[:32]


def _read(pid: int) -> _Process | None:
    try:
        if sys.platform == "linux":
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            line = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes())
            return _Process(int(fields[1]), fields[19].decode(), line.rstrip("\0").split("\0"))
        command = ["/bin/ps", "-ww", "-o", "ppid=", "-o", "lstart=", "-o", "command=", "-p", str(pid)]
        shown = subprocess.check_output(command, env={"TZ": "UTC"}, stdin=subprocess.DEVNULL)
        parent, *rest = os.fsdecode(shown).split()
        return _Process(int(parent), " ".join(rest[:5]), rest[5:]) if pid else None
    except (OSError, subprocess.CalledProcessError):
        return None


def _is_launcher(words: list[str]) -> bool:
    # npm shows its whole command as one word, and a script's name comes after its interpreter's.
    program, script = (os.path.basename(word) for word in [*words, "", ""][:2])
    if _SHELL.fullmatch(program):  # One without a command or a script is a person's, and so the client.
        return any(not word.startswith("-") for word in words[1:])
    if _INTERPRETER.fullmatch(program):
        return bool(_LAUNCHER.fullmatch(re.sub(r"(?:-cli)?\.[cm]?js$", "", script)))
    return bool(_LAUNCHER.fullmatch(program) or (words and words[0].startswith("npm ")))


def _passes_our_pipes_on(pid: int, words: list[str]) -> bool:
    """Tell whether a process has our input or output as its own. A client holds the other end."""
    if sys.platform != "linux":  # Only Linux shows this. A launcher's command ends as ours does.
        arguments = " ".join(sys.argv[1:]).split()
        return bool(arguments) and words[-len(arguments) :] == arguments
    for stream in "01":
        with suppress(OSError):
            ours = os.readlink(f"/proc/self/fd/{stream}")
            if ours.startswith(("pipe:", "socket:")) and ours == os.readlink(f"/proc/{pid}/fd/{stream}"):
                return True
    return False
