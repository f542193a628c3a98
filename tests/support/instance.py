"""A real installation in a scratch folder, driven as an operator would drive it.

With CUSTOS_TEST_POSTGRES and CUSTOS_TEST_REDIS set it runs the cluster profile, in a database of its own.
"""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import uuid
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psycopg

from custos import Gate
from custos.gate.websocket import deliver_outcomes
from tests.support import migrated

CUSTOS = [sys.executable, "-P", "-m", "custos"]
PASSWORD = "correct horse battery staple"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(check, timeout=30, interval=0.05):
    """The first true value of `check()`."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(interval)
    return value


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


class Instance:
    def __init__(self, folder, *, postgres=None, redis=None, env=None, empty=False):
        """The first start finds its tables ready, unless `empty` leaves the migrations to it."""
        self._empty = empty
        self.folder = Path(folder)
        self.home = self.folder / "home"
        self.log = self.folder / "server.log"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith(("CUSTOS_", "DJANGO_"))
        }
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # Compiling would double the time of each start.
        self.env.update(CUSTOS_HOME=str(self.home), DATABASE_URL="", REDIS_URL="")
        self.env.update(env or {})
        self.postgres = os.environ.get("CUSTOS_TEST_POSTGRES") if postgres is None else postgres
        if self.postgres:
            self.database = unique("custos").replace("-", "_")
            self._administer(f"CREATE DATABASE {self.database}")
            self.env["DATABASE_URL"] = urlsplit(self.postgres)._replace(path=f"/{self.database}").geturl()
            self.env["REDIS_URL"] = redis or os.environ["CUSTOS_TEST_REDIS"]
        self.web = self.worker = self._console = None
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def _administer(self, sql):
        with psycopg.connect(self.postgres, autocommit=True) as connection:
            connection.execute(sql)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        self.http.close()
        if self._console:
            self._console.communicate()
        if self.postgres:
            self._administer(f"DROP DATABASE {self.database} WITH (FORCE)")

    # Processes.

    def spawn(self, *words):
        """Start a `custos` command whose output goes to the log."""
        with open(self.log, "ab") as log:
            return subprocess.Popen(
                [*CUSTOS, *map(str, words)],
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def start(self):
        if not (self._empty or self.home.exists()):
            self._copy_tables()
        self.web = self.spawn("serve", "--port", self.port)
        eventually(self._is_up, timeout=120)
        if self.postgres and not (self.worker and self.worker.poll() is None):
            self.worker = self.spawn("worker")

    def _copy_tables(self):
        if self.postgres:
            migrated.fill_postgres(self.postgres, self.database, self.env["REDIS_URL"])
        else:
            self.home.mkdir(mode=0o700, parents=True)
            migrated.copy_sqlite(self.home / "custos.sqlite3")

    def _is_up(self):
        assert self.web.poll() is None, self.log_tail()
        try:
            return self.http.get("/healthz").status_code == 200
        except httpx.TransportError:
            return False

    def log_tail(self):
        return self.log.read_text(errors="replace")[-8000:]

    def kill(self):
        """`kill -9` the web process."""
        self.web.kill()
        self.web.wait()

    def stop(self):
        running = [process for process in (self.web, self.worker) if process and process.poll() is None]
        for process in running:
            process.send_signal(signal.SIGTERM)
        for process in running:
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
                raise

    def run(self, *words, check=True, **options):
        """Run a `custos` command to its end."""
        done = subprocess.run(
            [*CUSTOS, *map(str, words)],
            env=self.env,
            cwd=self.folder,
            capture_output=True,
            text=True,
            **options,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def python(self, code, **given):
        """Run code in a Django process on this installation, and return what it leaves in `result`.

        The process stays, so that setting up costs milliseconds and not a start of Django each time.
        """
        if self._console is None:
            self._console = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("console.py")],
                env={"CUSTOS_PUBLIC_URL": self.url, **self.env},
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        print(json.dumps([code, given]), file=self._console.stdin, flush=True)
        error, result = json.loads(self._console.stdout.readline())
        assert error is None, error
        return result

    # Setting up.

    def publish(self, policy):
        """Publish YAML text, and return the policy's id."""
        return self.python("result = publish(text, by=BY)[0].policy.name", text=policy)

    def agent(self, policy, name=None, owner=None):
        """A new agent's key. `policy` is an id, or YAML text, which is published."""
        if "\n" in policy:
            policy = self.publish(policy)
        code = "owner = User.objects.filter(username=owner).first()\n"
        code += "result = add_agent(name, policy=policy, by=BY, owner=owner)[1]"
        return self.python(code, name=name or unique("agent"), policy=policy, owner=owner)

    def gate(self, policy, name=None, **options):
        return Gate.connect(self.url, self.agent(policy, name), **options)

    def user(self, *roles, name=None, groups=()):
        """A new user's name. The password is `PASSWORD`."""
        name = name or unique(roles[0] if roles else "outsider")
        code = "add_user(name, roles=roles, groups=groups, password=password, by=BY)"
        self.python(code, name=name, roles=roles, groups=groups, password=PASSWORD)
        return name

    def token(self, name):
        return self.python("result = issue_user_token(User.objects.get(username=name), by=BY)", name=name)

    def login_link(self, name):
        return self.python("result = login_link(User.objects.get(username=name))", name=name)

    @property
    def first_admin_link(self):
        return eventually(lambda: re.findall(r"one-time link: (\S+)", self.log.read_text()))[-1]

    # Using.

    def api(self, key, method, path, body=None, **options):
        headers = {"Authorization": f"Bearer {key}"}
        return self.http.request(method, f"/api/v1/{path}", json=body, headers=headers, **options)

    @cached_property
    def reviewer_token(self):
        return self.token(self.user("reviewer"))

    def pending(self, token=None, **fields):
        """The pending approvals that have these fields, such as `tool` or `call_id`."""
        items = self.api(token or self.reviewer_token, "GET", "approvals").json()["items"]
        return [item for item in items if fields.items() <= item.items()]

    def vote(self, vote, body=None, token=None, **fields):
        """Wait for a pending approval that has these fields, and vote on it. Returns the response."""
        item = eventually(lambda: self.pending(token, **fields))[0]
        path = f"approvals/{item['id']}/votes"
        return self.api(token or self.reviewer_token, "POST", path, {"vote": vote, **(body or {})})

    def export(self):
        deliver_outcomes()
        folder = self.folder / unique("export")
        self.python("call_command('export', folder, stdout=StringIO())", folder=str(folder))
        return folder

    def records(self, **fields):
        """The sealed records that have these top-level fields, oldest first."""
        lines = (self.export() / "ledger.jsonl").read_bytes().splitlines()
        return [record for record in map(json.loads, lines) if fields.items() <= record.items()]
