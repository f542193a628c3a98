"""PostgreSQL behind PgBouncer, and Redis behind TLS."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from tests.agent_api.conftest import Client
from tests.operations.test_backups import unstarted
from tests.support.cluster import PgBouncer, Postgres, Redis
from tests.support.programs import program

pytestmark = pytest.mark.skipif(
    not os.environ.get("CUSTOS_TEST_POSTGRES"), reason="part of the cluster profile's run"
)


def test_a_cluster_starts_decides_and_backs_up_behind_pgbouncer(tmp_path):
    with (
        Postgres() as postgres,
        PgBouncer(postgres) as pooler,
        unstarted(tmp_path, postgres=postgres.url, empty=True) as instance,
    ):
        direct = instance.env["DATABASE_URL"]
        pooled = instance.env["DATABASE_URL"] = direct.replace(str(postgres.port), str(pooler.port), 1)
        with ExitStack() as stack:  # With several server connections open, each transaction gets the next.
            for _ in range(4):
                stack.enter_context(psycopg.connect(pooled)).execute("SELECT 1")
        instance.start()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda _: instance.run("agent", "list", timeout=120), range(5)))
        agent = Client(instance)
        held = agent.call("pay")["id"]
        instance.vote("approve", call_id=held)
        assert agent.post(f"calls/{held}/claim").status_code == 200
        assert instance.python("result = [agent.name for agent in Agent.objects.iterator(1)]") == [agent.name]
        limit = "from custos_base.db import query, write\nwith write():\n"
        limit += "    [[result]] = query('SHOW idle_in_transaction_session_timeout')"
        assert instance.python(limit) == "10s"
        instance.run("backup", "backup.zip", "--unencrypted")
        instance.run("verify")
        with psycopg.connect(pooled, autocommit=True) as other:
            assert other.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'").fetchall() == []
            shown = {other.execute("SHOW idle_in_transaction_session_timeout").fetchone() for _ in range(4)}
            assert shown == {("0",)}


class RedisWithTls(Redis):
    def command(self):
        key, self.certificate = self.folder / "key.pem", self.folder / "certificate.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        names = ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", self.certificate]
        subprocess.run([program("openssl"), *request.split(), *names], check=True, capture_output=True)
        files = ["--tls-key-file", key, "--tls-cert-file", self.certificate, "--tls-auth-clients", "no"]
        return [*super().command(), "--port", "0", "--tls-port", str(self.port), *files]


def test_the_worker_checks_the_certificate_of_redis(tmp_path):
    def connecting(url, **env):
        code = "from custos_site.celery import app; app.connection_for_read().connect()"
        env = instance.env | {"REDIS_URL": url} | env
        done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
        return done.returncode and done.stderr

    with RedisWithTls() as redis, unstarted(tmp_path) as instance:
        named, trusting = f"rediss://localhost:{redis.port}/0", f"?ssl_ca_certs={redis.certificate}"
        assert "CERTIFICATE_VERIFY_FAILED" in connecting(named)
        assert "mismatch" in connecting(f"rediss://127.0.0.1:{redis.port}/0{trusting}")
        assert connecting(named + trusting) == 0
