"""The ledger can't be emptied, but pytest-django empties every table after a transactional test."""

from contextlib import contextmanager
from importlib import import_module
from unittest.mock import patch

import pytest
from django.db import connection
from django.test import TransactionTestCase


@contextmanager
def guards_lifted():
    """Do what the database's owner could: drop the triggers for a while."""
    triggers = import_module("ledger.migrations.0002_append_only")
    archiving = import_module("ledger.migrations.0005_archives")
    tables = [f"ledger_{name}" for name in ("record", "node", "ledgerkey", "policyfile", "indexrow")]
    with patch.object(triggers, "TABLES", tables):
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                for table in archiving.ARCHIVED:
                    cursor.execute(f"DROP TRIGGER {table}_no_delete ON {table}")
        triggers.remove(connection)
        try:
            yield
        finally:
            triggers.install(connection)
            archiving.install(connection)


@pytest.fixture(scope="session", autouse=True)
def ledger_can_be_flushed():
    from ledger import checkpoint_file

    flush = TransactionTestCase._fixture_teardown

    def flush_ledger_too(case):
        checkpoint_file.path().unlink(missing_ok=True)
        with guards_lifted():
            flush(case)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TransactionTestCase, "_fixture_teardown", flush_ledger_too)
        yield
