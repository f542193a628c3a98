import os
from typing import Any

from django.core.management import CommandParser

from accounts import actions
from accounts.management.passwords import ask_password
from accounts.models import ROLES, User
from custos.errors import InvalidInput
from custos.evidence.records import COMMAND_LINE
from custos_base.commands import ServerCommand


class Command(ServerCommand):
    help = "Add a user with all three roles. Unlike Django's own command, this puts the change on the ledger."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--username", default=os.environ.get("DJANGO_SUPERUSER_USERNAME"))
        parser.add_argument("--email", default=os.environ.get("DJANGO_SUPERUSER_EMAIL", ""))
        parser.add_argument(
            "--noinput",
            "--no-input",
            action="store_false",
            dest="interactive",
            help="don't prompt; the password is DJANGO_SUPERUSER_PASSWORD",
        )

    def run(self, **options: Any) -> None:
        name, password = options["username"], os.environ.get("DJANGO_SUPERUSER_PASSWORD")
        if options["interactive"]:
            name = name or input("Username: ")
            password = ask_password(User(username=name))
        elif not name:
            raise InvalidInput("--noinput needs --username.")
        user = actions.add_user(name, roles=ROLES, email=options["email"], password=password, by=COMMAND_LINE)
        self.stdout.write(f"{user} is added, with all three roles.")
