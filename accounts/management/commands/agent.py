from django.core.management import CommandParser

from accounts.management.local_api import ApiCommand
from custos.cli import agent


class Command(ApiCommand):
    help = agent.HELP

    def add_arguments(self, parser: CommandParser) -> None:
        agent.add_arguments(parser)
