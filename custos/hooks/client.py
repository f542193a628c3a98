"""The program that hosts run: it passes one event to the resident helper, and prints the reply.

It starts twice for every tool call, so it runs as a script, on modules that are built into Python.
If no helper answers, it starts one for the next event, and turns into `custos hook --no-helper` for this one.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import sys

BLOCK = 2
#: -E and -P: no module of the project stands in for one of ours.
PYTHON = (sys.executable, "-E", "-P", "-m")
ALONE = (*PYTHON, "custos", "hook", "--no-helper")
#: A helper sends this once it is known to be current. Until then, the event is left unread on stdin.
READY = b"R"
#: The helper's messages are a kind, a length of four bytes, and that many bytes.
STDOUT, STDERR, STATUS, DEADLINE = 1, 2, 3, 4
#: How long the helper may be silent, before it says how long the event may take.
SILENCE_SECONDS = 5
#: Libraries read these from the process, so each set of values gets a helper of its own.
PROCESS_VARIABLES = (b"CUSTOS_HOME", b"CUSTOS_ROLL_OVER_MB", b"HOME", b"SSL_CERT_FILE", b"SSL_CERT_DIR")


def process_variables() -> dict[bytes, bytes]:
    return {
        name: value
        for name, value in sorted(posix.environ.items())
        if name in PROCESS_VARIABLES or name.lower().endswith(b"_proxy")
    }


def socket_name() -> str:
    """Name the helper of this machine, this installation and these variables."""
    identity = repr((posix.uname().nodename, sys.executable, __file__, process_variables()))
    return f"{int.from_bytes(identity.encode()) % (2**64 - 59):016x}.sock"


def connect(folder: bytes, name: str) -> "_socket.socket | None":
    """Return a connection to a helper that is ready, or None."""
    connection = _socket.socket(_socket.AF_UNIX)
    connection.settimeout(SILENCE_SECONDS)
    try:
        posix.chdir(folder)  # A socket's path may have only about 100 bytes.
        status = posix.stat(".")
        if status.st_uid == posix.getuid() and not status.st_mode & 0o077:
            connection.connect(name)
            if connection.recv(1) == READY:
                return connection
    except OSError:
        pass
    connection.close()
    return None


def start_helper(folder: bytes, name: str) -> None:
    """Start a helper, unless one holds the lock. It inherits a listening socket, on which others wait."""
    import fcntl
    import os
    import subprocess

    for each in (os.path.dirname(folder), folder):
        os.makedirs(each, 0o700, exist_ok=True)
    os.chmod(folder, 0o700)
    os.chdir(folder)
    with open(f"{name}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.lexists(name):
            os.unlink(name)
        listener = _socket.socket(_socket.AF_UNIX)
        listener.bind(name)
        listener.listen(128)
        shared = (listener.fileno(), lock.fileno())
        helper = subprocess.Popen(
            [*PYTHON, "custos.hooks.helper", *map(str, shared)],
            env={b"PATH": posix.environ.get(b"PATH", b""), **process_variables()},
            pass_fds=shared,
            start_new_session=True,
            # The host waits until every holder of its pipes has closed them.
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        listener.close()
        lock.truncate(0)
        print(helper.pid, file=lock)


def relay(connection: "_socket.socket") -> int:
    """Print what the helper sends, and return the exit status that it gives."""
    data = b""
    while True:
        while len(data) < 5 or len(data) < (end := 5 + int.from_bytes(data[1:5])):
            if not (more := connection.recv(2**20)):
                raise ConnectionError
            data += more
        kind, body, data = data[0], data[5:end], data[end:]
        if kind == STATUS:
            return int(body)
        if kind == DEADLINE:
            connection.settimeout(None)
            _signal.alarm(int(body))
        else:
            stream = sys.stdout.buffer if kind == STDOUT else sys.stderr.buffer
            stream.write(body)
            stream.flush()


def block(*_: object) -> None:
    """End in the one way that keeps every host from running the tool. The helper then withdraws any card."""
    try:
        posix.write(2, b"Custos could not finish checking this call: its hook was stopped or got no reply.\n")
    finally:
        posix._exit(BLOCK)


def retry(argv: list[str], event: bytes) -> int:
    """Give an event that the helper dropped a process of its own, so that output is still scanned."""
    import subprocess

    return subprocess.run([*ALONE, "--retry", *argv], input=event).returncode and BLOCK


def use_helper(argv: list[str]) -> None:
    """Have the helper handle the event, and exit. If there is none, start one and leave stdin unread."""
    for number in (_signal.SIGALRM, _signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP):
        _signal.signal(number, block)
    try:
        try:
            cwd = posix.getcwd()
        except OSError:  # The agent may have removed the folder that it was in.
            cwd = "/"
        folder, name = posix.environ[b"CUSTOS_HOME"] + b"/helpers", socket_name()
        connection = connect(folder, name)
        if connection is None:
            try:  # noqa: SIM105 (contextlib is not built in)
                start_helper(folder, name)
            except OSError:
                pass
        posix.chdir(cwd)
        if connection is None:
            return
        event = sys.stdin.buffer.read()
        try:
            connection.sendall(
                marshal.dumps(marshal.dumps((argv, posix.environ, cwd, posix.getppid(), event)))
            )
            posix._exit(relay(connection))
        except OSError:
            connection.close()
            posix._exit(retry(argv, event))
    except BaseException:
        block()


def main() -> None:
    use_helper(sys.argv[1:])
    try:
        posix.execv(sys.executable, [*ALONE, *sys.argv[1:]])
    finally:
        block()


if __name__ == "__main__":
    main()
