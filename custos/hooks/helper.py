"""The resident helper, which keeps the library and the policy loaded between a host's events.

It listens on a Unix socket in a folder that only its user can enter. Sessions' state stays on disk, so the
helper may end at any time, and it does when it is idle, its code has changed or its socket is removed.
"""

import gc
import marshal
import os
import select
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import custos
from custos.hooks import client, invocation
from custos.hooks.gates import Gates
from custos.hooks.settings import GRACE_SECONDS

IDLE_SECONDS = 30 * 60
#: How often an idle helper looks whether it should end.
LOOK_SECONDS = 1.0


class ClientProcess(invocation.Process):
    """The process that the host started, at the other end of a connection."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        with connection.makefile("rb") as stream:
            self.argv, env, self.cwd, self.parent, self._event = marshal.loads(marshal.load(stream))
        self.env = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}

    def read(self) -> bytes:
        return self._event

    def write(self, stream: int, data: bytes) -> None:
        self._connection.sendall(bytes([stream]) + len(data).to_bytes(4) + data)

    def has_ended(self) -> bool:
        return bool(select.select([self._connection], [], [], 0)[0])


def serve(listener: socket.socket, lock: int, idle_seconds: float = IDLE_SECONDS) -> None:
    """Answer clients on `listener`. While the file `lock` is open, no client starts another helper."""
    path, gates = Path(listener.getsockname()).absolute(), Gates()
    made = _change_times([str(path)])

    def is_reachable() -> bool:
        """The socket may have been removed, and another helper's put in its place."""
        return made is not None and _change_times([str(path)]) == made

    with listener:
        threads = _accept(listener, is_reachable, gates, idle_seconds)
    if is_reachable():
        path.unlink(missing_ok=True)
    # A successor can start now, while the calls that wait for a reviewer are seen to their end.
    os.close(lock)
    for thread in threads:
        thread.join()
    gates.close()


def _accept(
    listener: socket.socket, is_reachable: Callable[[], bool], gates: Gates, idle_seconds: float
) -> list[threading.Thread]:
    """Give each client a thread until it is time to end, and return the threads that may still run."""
    code = [str(file) for file in Path(custos.__file__).parent.rglob("*.py")]
    version, last_used = _change_times(code), time.monotonic()
    threads: list[threading.Thread] = []
    listener.settimeout(LOOK_SECONDS)
    gc.freeze()
    while is_reachable() and time.monotonic() - last_used < idle_seconds:
        try:
            connection, _ = listener.accept()
        except TimeoutError:
            continue
        if _change_times(code) != version:
            connection.close()
            break
        threads = [thread for thread in threads if thread.is_alive()]
        threads.append(threading.Thread(target=_answer, args=(connection, gates)))
        threads[-1].start()
        last_used = time.monotonic()
    return threads


def _change_times(files: list[str]) -> list[int] | None:
    try:
        return [os.stat(file).st_ctime_ns for file in files]
    except OSError:
        return None


def _answer(connection: socket.socket, gates: Gates) -> None:
    """Handle one event. A client that gets no status takes over, so a failure needs no more here."""
    with connection, suppress(OSError, EOFError, ValueError, SystemExit):
        connection.sendall(client.READY)
        process = ClientProcess(connection)
        options = invocation.parse_options(tuple(process.argv))
        process.write(client.DEADLINE, b"%d" % (options.wait + GRACE_SECONDS))
        process.write(client.STATUS, b"%d" % invocation.run(options, process, gates))


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
