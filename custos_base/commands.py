"""The base of Custos's management commands."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor
from django.dispatch import Signal

from custos.errors import CustosError, RequestFailed
from custos_base.db import query

#: Sent once the tables exist. Receivers make first-use state, or raise to refuse the start.
preparing = Signal()

SETUP_LOCK = int.from_bytes(b"custos")


@contextmanager
def _alone() -> Iterator[None]:
    """Keep processes that start together from setting up the same installation twice."""
    if connection.vendor == "sqlite":
        with open(settings.CUSTOS_HOME / "setup.lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        return
    query("SELECT pg_advisory_lock(%s)", [SETUP_LOCK])
    try:
        yield
    finally:
        query("SELECT pg_advisory_unlock(%s)", [SETUP_LOCK])


def prepare() -> None:
    """Migrate, make the keys on first use, and check that they are this database's."""
    with _alone():
        executor = MigrationExecutor(connection)
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
        preparing.send(None)


class ServerCommand(BaseCommand):
    """Prepares the installation, then calls `run`. Exit 2 is bad input; exit 1 a failed check."""

    requires_system_checks: list[str] = []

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
