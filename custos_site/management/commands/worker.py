from typing import Any

from django.db import connection

from custos_site.processes import worker
from ledger.keys import ledger_signer
from ledger.platform.commands import ServerCommand


class Command(ServerCommand):
    help = "Start a Celery worker with beat: it seals the ledger, expires held calls and sends notifications."

    def run(self, **options: Any) -> None:
        ledger_signer()  # A worker without the ledger's key is of no use, so it refuses to start.
        connection.close()
        print("The Custos worker is running (Ctrl-C stops it)", flush=True)
        worker.run()
