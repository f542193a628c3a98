"""Looking at a server's processes through /proc."""

from contextlib import suppress
from pathlib import Path

import pytest

needs_proc = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds processes through /proc")


def children(pid, named=""):
    """Those that have `named` in their command line."""
    found = []
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(OSError):  # The thread or the child has just ended.
            for child in (task / "children").read_text().split():
                if named in Path(f"/proc/{child}/cmdline").read_text():
                    found.append(int(child))
    return found


def family(pid):
    return [pid, *(each for child in children(pid) for each in family(child))]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
