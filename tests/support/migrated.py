"""Databases with every table and no data. Migrating is slow, so it is done once and the result is copied."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".pytest_cache" / "migrated"


@cache
def _version():
    """A name that changes with our migrations, and with the releases of the libraries that bring theirs."""
    from importlib.metadata import version

    files = sorted([*ROOT.glob("*/migrations/*.py"), *ROOT.glob("*/*/migrations/*.py")])
    files.append(ROOT / "custos_site" / "settings" / "__init__.py")
    releases = f"{version('django')} {version('django-allauth')}".encode()
    return hashlib.sha256(releases + b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def _migrate(home, database_url="", redis_url=""):
    env = {name: value for name, value in os.environ.items() if not name.startswith("CUSTOS_")}
    env.update(CUSTOS_HOME=home, DATABASE_URL=database_url, REDIS_URL=redis_url)
    words = ["migrate", "--settings", "custos_site.settings", "--skip-checks", "--verbosity", "0"]
    subprocess.run([sys.executable, "-P", "-m", "django", *words], env=env, check=True)


def copy_sqlite(target):
    CACHE.mkdir(parents=True, exist_ok=True)
    template = CACHE / f"{_version()}.sqlite3"
    with open(CACHE / "lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not template.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as home:
                _migrate(home)
                os.rename(Path(home) / "custos.sqlite3", template)
    shutil.copyfile(template, target)


def fill_postgres(admin_url, database, redis_url):
    """Replace `database` by a migrated one, unless it has tables already."""

    def url_of(name):
        return urlsplit(admin_url)._replace(path=f"/{name}").geturl()

    with psycopg.connect(url_of(database)) as connection:
        if connection.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'public'").fetchone():
            return
    template = f"migrated_{_version()}"
    with psycopg.connect(admin_url, autocommit=True) as admin:
        admin.execute("SELECT pg_advisory_lock(1)")
        if not admin.execute("SELECT 1 FROM pg_database WHERE datname = %s", [template]).fetchone():
            admin.execute("DROP DATABASE IF EXISTS migrating")
            admin.execute("CREATE DATABASE migrating")
            with tempfile.TemporaryDirectory() as home:
                _migrate(home, url_of("migrating"), redis_url)
            admin.execute(f"ALTER DATABASE migrating RENAME TO {template}")
        admin.execute(f"DROP DATABASE {database} WITH (FORCE)")
        admin.execute(f"CREATE DATABASE {database} TEMPLATE {template}")
