from django.core.management import CommandParser

from accounts.management.local_api import ApiCommand
from custos.cli import apply


class Command(ApiCommand):
    help = apply.HELP

    def add_arguments(self, parser: CommandParser) -> None:
        apply.add_arguments(parser)
