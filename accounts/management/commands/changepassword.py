from typing import Any

from django.core.management import CommandParser

from accounts import actions
from accounts.lookups import user_named
from accounts.management.passwords import ask_password
from custos.evidence.records import COMMAND_LINE
from custos_base.commands import ServerCommand


class Command(ServerCommand):
    help = "Change a user's password. Unlike Django's own command, this puts the change on the ledger."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("username")

    def run(self, **options: Any) -> None:
        user = user_named(options["username"])
        actions.set_password(user, ask_password(user), by=COMMAND_LINE)
        self.stdout.write(f"The password of {user} is changed.")
