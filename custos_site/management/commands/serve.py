import os
from argparse import ArgumentParser
from contextlib import nullcontext
from typing import Any

from django.conf import settings
from django.db import connection

from accounts.links import first_admin_link
from custos.defaults import DEFAULT_PORT
from custos_base import db
from custos_base.commands import ServerCommand
from custos_site.processes import public_url, stopping, web
from custos_site.processes.attesting import attesting
from custos_site.processes.embedded_worker import EmbeddedWorker
from ledger.bootstrap import require_ledger_key


class Command(ServerCommand):
    help = "Start the dashboard and the agent API, and in the embedded profile the worker too."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--host",
            default="127.0.0.1",
            help="the address to listen on (default: 127.0.0.1, this machine only)",
        )
        parser.add_argument(
            "--port", type=int, default=DEFAULT_PORT, help=f"0 takes any free port (default: {DEFAULT_PORT})"
        )

    def run(self, **options: Any) -> None:
        if not settings.CUSTOS_CLUSTER:
            require_ledger_key()
        listener = web.listen(options["host"], options["port"])
        if not os.environ.get("CUSTOS_PUBLIC_URL"):
            public_url.adopt(options["host"], listener.getsockname()[1])
        greeting = self.greeting()
        connection.close()
        with nullcontext() if settings.CUSTOS_CLUSTER else EmbeddedWorker(), attesting():
            web.run(listener, lambda: self.ready(greeting))
        db.empty_log()  # So that the database's file is whole by itself.
        stopping.exit_even_if_a_thread_hangs()

    def greeting(self) -> list[str]:
        lines = [f"Custos is running at {settings.CUSTOS_PUBLIC_URL} (Ctrl-C stops it)"]
        if link := first_admin_link():
            lines.append(f"Create the first admin with this one-time link: {link}")
        if settings.CUSTOS_CLUSTER:
            lines.append(
                "Cluster profile: records are sealed and calls expire only while `custos worker` runs."
            )
        return lines

    def ready(self, greeting: list[str]) -> None:
        print("\n".join(greeting), flush=True)
