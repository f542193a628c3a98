"""What keeps the library sound in a process that forks."""

import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

#: Guards short changes to shared memory. A fork waits for it, so no child inherits it locked.
#: Nothing that holds it may wait for a file, the network or another lock.
memory_lock = threading.RLock()
_IMPORTED_BY = os.getpid()
_PF_FORKNOEXEC = 0x40


def is_forked() -> bool:
    """Say whether this process is a forked child. Those usually end by `os._exit`, with no exit handler."""
    return os.getpid() != _IMPORTED_BY or _forked_before_import()


@cache
def _forked_before_import() -> bool:
    with suppress(OSError):  # Only Linux tells.
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _PF_FORKNOEXEC)
    return False


os.register_at_fork(
    before=memory_lock.acquire, after_in_parent=memory_lock.release, after_in_child=memory_lock.release
)
