"""Rotating the secret. One commit changes every process over, and re-encryption follows in small steps.

A crash before that commit changes nothing. After it, all that is stored opens under one secret or another,
and a worker or the next `custos rotate-key secret` finishes the work.
"""

import time
from collections.abc import Callable

from django.contrib.sessions.models import Session
from django.db import OperationalError, connection

from accounts.models import FormSubmission
from accounts.signin import known_places
from custos.errors import Conflict
from custos_base import secret
from custos_base.db import query, write
from custos_base.secret import Secrets
from custos_site.operations import reencryption
from ledger import secret_key

PATIENCE_SECONDS = 30
_LOCK_NOT_AVAILABLE = "55P03"


def rotate(*, by: str) -> tuple[Secrets, Secrets]:
    """Change over to `secret.next.key`, which is drawn if it is absent. Returns the old and the new."""
    old = secret_key.check()
    new = secret_key.with_next(old)

    def change_over() -> None:
        secret_key.name(old, new, by=by)
        # A browser's CSRF secret derives from the old secret, and only a sign-in replaces it.
        Session.objects.all().delete()
        FormSubmission.objects.exclude(answer=None).update(answer=b"")
        known_places.forget_everyone()

    _between_transactions(change_over)
    return old, secret_key.check()


def finish(*, by: str) -> int:
    """Re-encrypt until a whole pass finds nothing left, and record that. Returns how many it renewed."""
    secrets, total = secret.current(), 0
    while True:
        found, renewed = reencryption.one_pass()
        if not found:
            break
        total += renewed
        # A transaction that read a value before it was renewed may yet write it back.
        _between_transactions(lambda: None)
    with write():
        secret_key.finish(secrets, by=by)
    return total


def _between_transactions(change: Callable[[], None]) -> None:
    """Make a change once each transaction that has asked for the secret has ended. Others wait for it."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            with write():
                if connection.vendor == "postgresql":  # In SQLite, one transaction writes at a time.
                    query("SET LOCAL lock_timeout = '200ms'")  # Calls queue behind a lock that is waited for.
                    query("LOCK TABLE ledger_fingerprint IN ACCESS EXCLUSIVE MODE")
                return change()
        except OperationalError as error:
            if getattr(error.__cause__, "sqlstate", "") != _LOCK_NOT_AVAILABLE:
                raise
        if time.monotonic() > deadline:
            raise Conflict("a long transaction, such as a backup's, is in the way: run this again after it")
        time.sleep(1)
