from argparse import ArgumentParser, Namespace
from typing import Any

from custos.cli import verify
from ledger.management.base import ReadingCommand, chosen_export


class Command(ReadingCommand):
    help = "Verify this server's ledger, or an export with --ledger. Exits 1 if it fails."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verify.add_arguments(parser)

    def read(self, **options: Any) -> int:
        return verify.run(chosen_export(options["ledger"]), Namespace(**options))
