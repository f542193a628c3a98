from argparse import ArgumentParser
from typing import Any

from custos.cli.verify import progress_line
from custos.evidence.exports import write_export
from custos.evidence.report import count
from ledger.management.base import ReadingCommand
from ledger.snapshot import Snapshot


class Command(ReadingCommand):
    help = "Write the ledger to a folder: ledger.jsonl, ledger.pub, ledger.checkpoint and policies/."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", metavar="DIR", help="a new folder, or an earlier export to update")

    def read(self, **options: Any) -> None:
        snapshot = Snapshot.take()
        with progress_line(snapshot.size) as progress:
            write_export(snapshot.export(progress), options["folder"])
        self.stdout.write(f"Exported {count(snapshot.size, 'record')} to {options['folder']}")
