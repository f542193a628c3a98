import os
from argparse import ArgumentParser
from contextlib import nullcontext
from typing import Any

from django.conf import settings
from django.db import connection

from accounts.links import first_admin_link
from custos.home import write_durably
from custos_site.processes import stopping, web
from custos_site.processes.children import EmbeddedWorker
from custos_site.processes.presence import Presence
from ledger.founding import require_ledger_key
from ledger.platform.commands import ServerCommand

ANY_ADDRESS = ("0.0.0.0", "::", "")


class Command(ServerCommand):
    help = "Start the dashboard and the agent API, and in the embedded profile the worker too."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8787, help="0 takes any free port")

    def run(self, **options: Any) -> None:
        if not settings.CUSTOS_CLUSTER:
            require_ledger_key()
        listener = web.listen(options["host"], options["port"])
        if not os.environ.get("CUSTOS_PUBLIC_URL"):
            _adopt_address(options["host"], listener.getsockname()[1])
        greeting = self.greeting()
        connection.close()
        with nullcontext() if settings.CUSTOS_CLUSTER else EmbeddedWorker(), Presence():
            web.run(listener, lambda: self.ready(greeting))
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


def _adopt_address(host: str, port: int) -> None:
    """Without a public URL, the address that we listen on is the one that users open."""
    host = "127.0.0.1" if host in ANY_ADDRESS else f"[{host}]" if ":" in host else host
    settings.CUSTOS_PUBLIC_URL = f"http://{host}:{port}"
    settings.ALLOWED_HOSTS.append(host)
    settings.CSRF_TRUSTED_ORIGINS[:] = [settings.CUSTOS_PUBLIC_URL]
    write_durably(settings.CUSTOS_HOME / "url", settings.CUSTOS_PUBLIC_URL.encode())
