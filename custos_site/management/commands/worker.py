from typing import Any

from django.db import connection

from custos_base.commands import ServerCommand
from custos_site.processes import worker
from ledger.bootstrap import require_ledger_key


class Command(ServerCommand):
    help = "Start a Celery worker with beat: it seals the ledger, expires held calls and sends notifications."

    def run(self, **options: Any) -> None:
        require_ledger_key()
        connection.close()
        if connection.vendor == "postgresql":  # The pool has threads, and the worker must start without any.
            connection.close_pool()  # type: ignore[attr-defined]
        print("The Custos worker is running (Ctrl-C stops it)", flush=True)
        worker.run()
