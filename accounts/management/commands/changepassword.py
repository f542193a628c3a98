import getpass
from typing import Any

from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.core.management import CommandParser

from accounts import actions
from accounts.lookups import user_named
from custos.errors import InvalidInput
from custos.evidence.records import COMMAND_LINE
from custos_base.commands import ServerCommand


class Command(ServerCommand):
    help = "Change a user's password. Unlike Django's own command, this puts the change on the ledger."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("username")

    def run(self, **options: Any) -> None:
        user = user_named(options["username"])
        password = getpass.getpass("Password: ")
        if password != getpass.getpass("Password (again): "):
            raise InvalidInput("The two passwords differ.")
        try:
            validate_password(password, user)
        except ValidationError as error:
            raise InvalidInput(" ".join(error.messages)) from None
        actions.set_password(user, password, by=COMMAND_LINE)
        self.stdout.write(f"The password of {user} is changed.")
