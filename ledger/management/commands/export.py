from argparse import ArgumentParser, Namespace
from typing import Any

from custos.cli.verify import add_archive_argument, as_asked, progress_line
from custos.evidence.exports import write_export
from custos.evidence.report import count
from ledger.management.base import ReadingCommand
from ledger.snapshot import Snapshot


class Command(ReadingCommand):
    help = "Write the ledger to a folder: ledger.jsonl, ledger.pub, ledger.checkpoint and policies/."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", metavar="DIR", help="a new folder, or an earlier export to update")
        add_archive_argument(parser, "include the archived records, from this folder")

    def read(self, **options: Any) -> None:
        snapshot = Snapshot.take()
        with progress_line(snapshot.size) as progress:
            write_export(
                export := as_asked(snapshot.export(progress), Namespace(**options)), options["folder"]
            )
        records = snapshot.records if export.archived else snapshot.size
        self.stdout.write(f"Exported {count(records, 'record')} to {options['folder']}")
        if export.archived:
            self.stdout.write(
                f"The first {snapshot.start:,} are archived. To include them, pass --archive DIR."
            )
