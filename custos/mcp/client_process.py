"""The session of a stdio server: one for all the servers that one client process started."""

import hashlib
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from custos.mcp.launchers import is_launcher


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
        if not (is_launcher(process.words) or _passes_our_pipes_on(pid, process.words)):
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
