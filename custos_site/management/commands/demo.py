import os
import threading
from argparse import ArgumentParser
from importlib.resources import files

from django.conf import settings
from django.core.management import CommandError
from django.urls import reverse

from accounts.actions import add_agent, add_user
from accounts.links import login_link
from accounts.models import ROLES
from custos.evidence.records import COMMAND_LINE
from custos.gate import Gate
from custos_site.demo import agent
from custos_site.management.commands import serve
from policies.actions import publish


class Command(serve.Command):
    help = "Start a throwaway instance with a sample policy and a scripted agent. Nothing is kept."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.set_defaults(host="127.0.0.1")
        parser.add_argument("--port", type=int, default=0, help="any free port by default")

    def handle(self, *args: object, **options: object) -> None:
        if os.environ.get("CUSTOS_THROWAWAY") != str(settings.CUSTOS_HOME):
            raise CommandError("start the demo with `custos demo`, which gives it a folder of its own")
        super().handle(*args, **options)

    def greeting(self) -> list[str]:
        publish(files("custos_site.demo").joinpath("policy.yaml").read_bytes(), by=COMMAND_LINE)
        _, self.key = add_agent("support-agent", policy="demo", by=COMMAND_LINE)
        link = login_link(add_user("demo", roles=ROLES, by=COMMAND_LINE))
        return [
            f"The demo is running at {settings.CUSTOS_PUBLIC_URL} (Ctrl-C stops it and deletes its data)",
            f"Sign in with this one-time link: {link}?next={reverse('approvals:queue')}",
            "",
            "The scripted agent:",
        ]

    def ready(self, greeting: list[str]) -> None:
        super().ready(greeting)
        gate = Gate.connect(settings.CUSTOS_PUBLIC_URL, self.key)
        threading.Thread(target=agent.play, args=(gate,), daemon=True).start()
