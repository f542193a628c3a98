"""The base of Custos's management commands."""

import fcntl
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor
from django.dispatch import Signal

from custos.errors import CustosError, RequestFailed

#: Sent once the tables exist. Receivers make first-use state, or raise to refuse the start.
preparing = Signal()

SETUP_LOCK = int.from_bytes(b"custos", "little")
logger = logging.getLogger("custos.setup")


@contextmanager
def _setup_lock() -> Iterator[None]:
    """Keep processes that start together from setting up the same installation twice."""
    if connection.vendor == "sqlite":
        with open(settings.CUSTOS_HOME / "setup.lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        return
    import psycopg

    # A transaction's lock, since behind PgBouncer a session's would be left on a connection that we lose.
    # Those who wait do so outside a transaction, or they could take every connection that it has.
    with connection.wrap_database_errors, psycopg.connect(**connection.get_connection_params()) as holder:
        for tries in count(1):
            if holder.execute(f"SELECT pg_try_advisory_xact_lock({SETUP_LOCK})").fetchone() == (True,):
                break
            holder.rollback()
            if tries == 50:
                logger.warning("waiting for another process, which is setting up or migrating the database")
            time.sleep(0.1)
        holder.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        yield


def prepare() -> None:
    """Migrate, make the keys on first use, and check that they are this database's."""
    with _setup_lock():
        executor = MigrationExecutor(connection)
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
        preparing.send(None)


class ServerCommand(BaseCommand):
    """Prepares the installation, then calls `run`. Exit 2 is bad input; exit 1 a failed check."""

    requires_system_checks: list[str] = []
    #: Django's own options work, but mean nothing to a user of `custos`, so the help leaves them out.
    suppressed_base_arguments = {
        "--version",
        "--verbosity",
        "--settings",
        "--pythonpath",
        "--traceback",
        "--no-color",
        "--force-color",
    }

    def run_from_argv(self, argv: list[str]) -> None:
        """Report a failure as the other `custos` commands do. With --traceback, Django leaves that to us."""
        try:
            super().run_from_argv([*argv[:2], "--traceback", *argv[2:]])
        except CommandError as error:
            if "--traceback" in argv:
                raise
            print(f"custos: {error}", file=sys.stderr)
            sys.exit(error.returncode)

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            prepare()
            self.run(**options)
        except CustosError as error:
            raise CommandError(str(error), returncode=2 if isinstance(error, RequestFailed) else 1) from None
        except OperationalError as error:
            raise CommandError(f"the database is not usable: {error}") from None

    def run(self, **options: Any) -> None:
        raise NotImplementedError
