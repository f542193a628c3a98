"""Shows the developer a line from a hook whose host displays nothing until the hook has ended."""

import os
import subprocess
from contextlib import suppress

#: Hosts start hooks without a terminal, and at most a few shells away from themselves.
_ANCESTORS = 4


def printable(text: str) -> str:
    """Spell out the characters that a terminal would act on, or not show. Line breaks stay."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def write_to_terminal(pid: int, text: str) -> None:
    """Write `text`, and ring the bell, on the terminal of a process or of its nearest ancestor with one."""
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        for _ in range(_ANCESTORS):
            words = ["ps", "-o", "ppid=", "-o", "tty=", "-p", str(pid)]
            parent, name = subprocess.run(words, capture_output=True, text=True, timeout=2).stdout.split()
            if not name.startswith("?"):
                with open(
                    os.open(f"/dev/{name}", os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK), "wb", 0
                ) as terminal:
                    terminal.write(f"\a\n{printable(text)}\n".replace("\n", "\r\n").encode())
                return
            pid = int(parent)
