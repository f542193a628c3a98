from argparse import ArgumentParser, Namespace
from typing import Any

from custos.cli import verify
from custos.evidence.exports import open_export
from ledger.management.base import ReadingCommand
from ledger.snapshot import Snapshot


class Command(ReadingCommand):
    help = "Verify this server's ledger, or an export with --ledger. Exits 1 if it fails."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verify.add_arguments(parser)

    def read(self, **options: Any) -> int:
        export = open_export(options["ledger"]) if options["ledger"] else Snapshot.take().export()
        return verify.run(export, Namespace(**options))
