"""`backup`, `restore` and `doctor`. Unlike other server commands, they must not set an installation up."""

import os
import signal
import sqlite3
import sys
from importlib import import_module

import django
from django.db import Error as DatabaseError
from django.db import connection

from custos.errors import NotFound
from custos.home import home_path


def run(command: str, argv: list[str]) -> int:
    for ending in signal.SIGTERM, signal.SIGHUP:  # Unwind, so that no half-made copy stays on disk.
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        return import_module(f"custos_site.operations.{command}").main(argv)
    except (DatabaseError, sqlite3.Error) as error:
        print(f"custos: the database is not usable: {error}", file=sys.stderr)
        return 1


def is_cluster() -> bool:
    """For before the settings are loaded."""
    return bool(os.environ.get("DATABASE_URL", "").strip())


def start_django() -> None:
    """Loading the settings draws a secret where there is none."""
    if not (secret := home_path() / "keys" / "secret.key").exists():
        raise NotFound(f"no installation in {home_path()} ({secret.name} is missing); set CUSTOS_HOME")
    os.environ["DJANGO_SETTINGS_MODULE"] = "custos_site.settings"
    django.setup()


def require_connection() -> None:
    """Through PostgreSQL's pool, any failure would be a timeout without its cause."""
    if connection.vendor == "postgresql":
        import psycopg

        with connection.wrap_database_errors:
            psycopg.connect(**connection.get_connection_params()).close()
