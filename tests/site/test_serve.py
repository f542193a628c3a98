import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.agent_api.conftest import Client
from tests.support.instance import CUSTOS, Instance, eventually, free_port, unique
from tests.support.processes import children, is_running, needs_proc


@pytest.fixture
def embedded(tmp_path):
    with Instance(tmp_path, postgres="") as running:
        yield running


@needs_proc
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_server_stops_its_worker(embedded, how):
    [worker] = eventually(lambda: children(embedded.web.pid, "processes.worker"))
    embedded.web.send_signal(how)
    assert embedded.web.wait(30) == (-how if how == signal.SIGKILL else 0)
    eventually(lambda: not is_running(worker))
    assert "Traceback" not in embedded.log.read_text()


@needs_proc
def test_a_worker_that_dies_is_started_again(embedded):
    [worker] = eventually(lambda: children(embedded.web.pid, "processes.worker"))
    os.kill(worker, signal.SIGKILL)
    Client(embedded).call("read")
    eventually(lambda: embedded.python("from ledger.health import health; result = health().waiting") == 0)


def test_the_home_is_private_and_ignored_by_git(instance):
    assert stat.S_IMODE(instance.home.stat().st_mode) == 0o700
    assert (instance.home / ".gitignore").read_text() == "*\n"
    assert {stat.S_IMODE(key.stat().st_mode) for key in instance.home.glob("keys/*.key")} == {0o600}


def test_a_port_in_use_is_named(instance):
    done = instance.run("serve", "--port", instance.port, check=False)
    assert done.returncode == 2 and "--port" in done.stderr and "Traceback" not in done.stderr


def test_links_lead_to_the_first_of_two_servers_on_a_home_until_it_ends(embedded):
    def link():
        return embedded.run("user", "add", unique("user"), "--role", "auditor").stdout

    with embedded.spawn("serve", "--port", port := free_port()) as second:
        try:
            eventually(lambda: f":{port} (Ctrl-C" in embedded.log.read_text(), timeout=120)
            assert link().startswith(f"{embedded.url}/")
            embedded.kill()
            eventually(lambda: link().startswith(f"http://127.0.0.1:{port}/"))
        finally:
            second.terminate()


@pytest.mark.parametrize(
    ("command", "unbuffered"),
    [
        ([*CUSTOS, "--help"], ""),
        ([*CUSTOS, "check", "--help"], ""),
        ([*CUSTOS, "verify"], ""),
        ([*CUSTOS, "verify"], "1"),
        ([*CUSTOS, "doctor", "--offline"], ""),
        ([sys.executable, Path(__file__).parents[2] / "manage.py", "verify"], ""),
    ],
)
def test_a_reader_that_leaves_early_gets_no_complaint(instance, command, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    env = instance.env | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run(command, env=env, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_half_a_cluster_profile_is_refused(tmp_path):
    done = Instance(tmp_path, postgres="", env={"REDIS_URL": "redis://127.0.0.1:1"}).run("serve", check=False)
    assert done.returncode == 2 and "DATABASE_URL" in done.stderr


def test_pages_carry_a_strict_content_security_policy(instance):
    policy = instance.http.get("/login/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert instance.http.get("/login/", headers={"Host": "elsewhere.example"}).status_code == 400


def test_the_migrations_are_up_to_date(instance):
    code = "call_command('makemigrations', '--dry-run', stdout=(out := StringIO())); result = out.getvalue()"
    assert "No changes" in instance.python(code)


def test_the_server_stops_while_pages_are_being_asked_for(embedded):
    def keep_asking():
        with httpx.Client(base_url=embedded.url, trust_env=False) as client, suppress(httpx.TransportError):
            while True:
                answered.append(client.get("/login/").status_code)

    answered = []
    with ThreadPoolExecutor(8) as pool:
        for _ in range(8):
            pool.submit(keep_asking)
        eventually(lambda: len(answered) > 16)
        embedded.web.terminate()
        try:
            assert embedded.web.wait(25) == 0
        finally:
            embedded.kill()
