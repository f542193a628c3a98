from argparse import ArgumentParser, Namespace
from typing import Any

from custos.cli import export
from custos.cli.progress import progress_line
from ledger.management.base import ReadingCommand
from ledger.snapshot import Snapshot


class Command(ReadingCommand):
    help = export.DESCRIPTION

    def add_arguments(self, parser: ArgumentParser) -> None:
        export.add_arguments(parser)

    def read(self, **options: Any) -> None:
        taken = Snapshot.take()
        with progress_line(taken.size) as progress:
            summary = export.write(taken.export(progress), taken.start, taken.size, Namespace(**options))
        self.stdout.write(summary)
