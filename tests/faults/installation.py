"""One installation with every part within reach: processes, stores, network, disk and clock."""

import glob
import os
import signal
import sqlite3
import subprocess
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import psycopg

from tests.faults.disk import Disk
from tests.faults.followers import Receiver, Tail
from tests.faults.history import SECRET_FORMS
from tests.faults.relay import Relay
from tests.support.cluster import Postgres, Redis
from tests.support.instance import Instance, eventually, free_port
from tests.support.processes import children, family

FAKETIME = next(iter(glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")), None)
START_SECONDS = 180
RIG, CHECKOUT = Path(__file__).with_name("rig"), Path(__file__).parents[2]
SKIP_FEED_PAUSE = """
from datetime import timedelta
from pathlib import Path
from ledger.models import ForwardCursor
for cursor in ForwardCursor.objects.all():
    if not Path(note).exists() or Path(note).read_text() != str(cursor.due_at):
        earlier = cursor.due_at - timedelta(minutes=1)
        ForwardCursor.objects.filter(due_at=cursor.due_at).update(due_at=earlier)
        Path(note).write_text(str(earlier))
"""


class Process:
    """A top-level process, which the harness starts again as a supervisor would."""

    def __init__(self, instance, port=None):
        self.instance, self.port, self.popen = instance, port, None

    def __str__(self):
        return f"{'web' if self.port else 'worker'} {self.pid}"

    @property
    def pid(self):
        return self.popen.pid

    @property
    def alive(self):
        return self.popen is not None and self.popen.poll() is None

    def start(self):
        self.popen = self.instance.spawn(*(["serve", "--port", self.port] if self.port else ["worker"]))

    def wait_until_up(self):
        eventually(self._is_up, timeout=START_SECONDS)

    def _is_up(self):
        assert self.alive, f"{self} ended with {self.popen.returncode}:\n{self.instance.log_tail()}"
        if not self.port:
            return (self.instance.controls / f"took-{self.pid}").exists()
        with suppress(httpx.TransportError):
            return self.instance.http.get(f"http://127.0.0.1:{self.port}/healthz").status_code == 200
        return False

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        self.popen.terminate()
        try:
            return self.popen.wait(90)
        except subprocess.TimeoutExpired:
            self.kill()
            raise


class Installation(Instance):
    """Agents reach the web processes through `front`; those reach their stores through `relays`."""

    def __init__(self, folder, profile, *, mount=True, code=CHECKOUT):
        super().__init__(folder, postgres="")
        self.cluster = profile == "cluster"
        self.disk = Disk(self.folder / "disk", mount=mount)
        self.home = self.disk.folder / "home"
        self.controls, self.archives = self.folder / "controls", self.disk.folder / "archives"
        self.client_env, self.tail = dict(self.env), None
        self.install(code)
        self.webs = [Process(self, free_port()) for _ in range(2 if self.cluster else 1)]
        self.workers = [Process(self) for _ in range(2 if self.cluster else 0)]
        self.processes = [*self.webs, *self.workers]
        self.relays = {}
        self.clock_offset = 0
        self._parts = ExitStack()

    def start(self):
        self.controls.mkdir()
        self._parts.enter_context(self.disk)
        self.front = self._relay("agents", *(web.port for web in self.webs))
        self.url = self.http.base_url = f"http://127.0.0.1:{self.front.port}"
        self.http.timeout = 10
        self.receiver = self._parts.enter_context(Receiver())
        self.env.update(
            CUSTOS_HOME=str(self.home),
            CUSTOS_PUBLIC_URL=self.url,
            CUSTOS_ARCHIVE_DIR=str(self.archives),
            CUSTOS_FORWARD_URL=self.receiver.url,
            FAULT_CONTROLS=str(self.controls),
        )
        if FAKETIME:
            self.set_clock_back(0)
            self.env.update(
                LD_PRELOAD=FAKETIME,
                FAKETIME_TIMESTAMP_FILE=str(self.controls / "clock"),
                FAKETIME_CACHE_DURATION="1",
                FAKETIME_DONT_FAKE_MONOTONIC="1",
                FAKETIME_FORCE_MONOTONIC_FIX="0",  # With it, threads that wait for the interpreter spin.
                NO_FAKE_STAT="1",
            )
        if self.cluster:
            self._start_stores()
        self.revive()

    def install(self, code):
        """Processes that start from now on run the source in this folder."""
        self.code = code
        self.env["PYTHONPATH"] = os.pathsep.join([str(RIG), str(code)])
        self.client_env["PYTHONPATH"] = str(code)
        if self._console:
            self._console.communicate()
            self._console = None

    def follow(self):
        self.tail = Tail(self)
        self._parts.callback(self.tail.kill)
        self.tail.start()

    def _relay(self, name, *ports, **options):
        self.relays[name] = self._parts.enter_context(Relay(*ports, **options))
        return self.relays[name]

    def _start_stores(self):
        self.pg = self._parts.enter_context(Postgres(self.disk.folder))
        self.redis = self._parts.enter_context(Redis())
        with psycopg.connect(self.pg.url, autocommit=True) as connection:
            connection.execute("CREATE DATABASE custos")
        to_postgres = self._relay("postgres", self.pg.port, secrets=SECRET_FORMS)
        to_redis = self._relay("redis", self.redis.port, secrets=SECRET_FORMS)
        self.env["DATABASE_URL"] = f"postgres://postgres@127.0.0.1:{to_postgres.port}/custos"
        self.env["REDIS_URL"] = f"redis://127.0.0.1:{to_redis.port}/0"

    def revive(self):
        """Start the processes that are not running."""
        ended = [process for process in self.processes if not process.alive]
        for process in ended:
            process.start()
        for process in ended:
            process.wait_until_up()

    def stop(self):
        with self._parts:
            for process in self.processes:
                if process.alive:
                    self._parts.callback(process.stop)

    def worker_pids(self):
        """In the embedded profile the worker is the child of `serve`."""
        return [worker.pid for worker in self.workers] or children(self.webs[0].pid, "processes.worker")

    def signal(self, pid, number=signal.SIGKILL):
        assert any(pid in family(process.pid) for process in self.processes if process.alive)
        os.kill(pid, number)

    def control(self, name, text):
        draft = self.controls / f"{name}.draft"
        draft.write_text(text)
        draft.replace(self.controls / name)

    def set_clock_back(self, seconds):
        self.clock_offset -= seconds
        self.control("clock", f"{self.clock_offset:+d}\n")

    def connect(self):
        """A connection to the database itself, past the relay."""
        if self.cluster:
            url = f"postgres://postgres@127.0.0.1:{self.pg.port}/custos"
            return closing(psycopg.connect(url, autocommit=True))
        return closing(sqlite3.connect(self.home / "custos.sqlite3", timeout=30))

    def rows(self, sql):
        with self.connect() as connection:
            return connection.execute(sql).fetchall()

    def lines(self):
        """Those that the database holds."""
        return [bytes(line) for (line,) in self.rows("SELECT line FROM ledger_record ORDER BY seq")]

    def archive_file(self, name):
        with suppress(FileNotFoundError):
            return (self.archives / name).read_bytes()
        return b""

    def skip_feed_pause(self):
        """Takes a minute off the pause that follows a sender's failure or death, once for each pause."""
        self.python(SKIP_FEED_PAUSE, note=str(self.controls / "skipped"))
