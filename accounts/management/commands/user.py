from django.core.management import CommandParser

from accounts.management.local_api import ApiCommand
from custos.cli import user


class Command(ApiCommand):
    help = user.HELP

    def add_arguments(self, parser: CommandParser) -> None:
        user.add_arguments(parser)
