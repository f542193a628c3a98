"""PostgreSQL and Redis of our own, on loopback.

`python -m tests.support.cluster COMMAND…` runs a command with them, so that tests use the cluster profile.
"""

import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg

from tests.support.instance import eventually, free_port
from tests.support.programs import program


class Service:
    stop_signal = signal.SIGTERM
    user = None

    def __init__(self, parent=None):
        self.folder = Path(tempfile.mkdtemp(prefix="custos-service-", dir=parent))
        self.port = free_port()
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, user=self.user, stdout=log, stderr=log
            )
        eventually(self._is_up, timeout=60)

    def _is_up(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return self.answers()

    def answers(self):
        try:
            self.probe()
        except (OSError, psycopg.OperationalError):
            return False
        return True

    def stop(self, how=None):
        self.process.send_signal(how or self.stop_signal)
        self.process.wait(60)


class Postgres(Service):
    stop_signal = signal.SIGINT  # Its "fast" shutdown, which does not wait for clients.
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.

    def __init__(self, parent=None):
        super().__init__(parent)
        found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [program("initdb")]
        self.programs = Path(found[-1]).resolve().parent
        self.url = f"postgres://postgres@127.0.0.1:{self.port}/postgres"
        if self.user:
            shutil.chown(self.folder, self.user)
        options = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [self.programs / "initdb", *options],
            cwd=self.folder,
            user=self.user,
            check=True,
            capture_output=True,
        )

    def command(self):
        return [
            self.programs / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            "-N",
            "300",
        ]

    def probe(self):
        psycopg.connect(self.url).close()


class PgBouncer(Service):
    """A pooler in transaction mode, which hands its few server connections out in turn."""

    user = Postgres.user

    def __init__(self, postgres):
        super().__init__()
        self.url = f"postgres://postgres@127.0.0.1:{self.port}/postgres"
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\ndefault_pool_size = 4\n"
        )
        if self.user:
            shutil.chown(self.folder, self.user)

    def command(self):
        return [program("pgbouncer", "/usr/sbin/pgbouncer"), "pgbouncer.ini"]

    def probe(self):
        psycopg.connect(self.url).close()


class Redis(Service):
    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        return [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def probe(self):
        socket.create_connection(("127.0.0.1", self.port)).close()


if __name__ == "__main__":
    with Postgres() as postgres, Redis() as redis:
        services = {"CUSTOS_TEST_POSTGRES": postgres.url, "CUSTOS_TEST_REDIS": redis.url}
        status = subprocess.call(sys.argv[1:], env=os.environ | services)
    sys.exit(status)
