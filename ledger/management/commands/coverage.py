from argparse import ArgumentParser, Namespace
from typing import Any

from custos.cli import coverage
from ledger.management.base import ReadingCommand, chosen_export


class Command(ReadingCommand):
    help = "Show when this server was watching, and the released calls that have no outcome."

    def add_arguments(self, parser: ArgumentParser) -> None:
        coverage.add_arguments(parser)

    def read(self, **options: Any) -> int:
        return coverage.run(chosen_export(options["ledger"]), Namespace(**options))
