from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from custos.cli.verify import progress_line
from custos.evidence.report import count
from ledger import filters, store
from ledger.bundles import SignedBundle
from ledger.management.base import ReadingCommand, save


class Command(ReadingCommand):
    help = "Write the ledger, or a period of it, as one signed archive. In a cluster, run it on a worker."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("out", type=Path, metavar="OUT.tar.gz")
        for name, text in filters.TIME_HELP.items():
            parser.add_argument(f"--{name}", metavar="TIME", help=text)

    def read(self, **options: Any) -> None:
        with progress_line(store.size()) as progress:
            bundle = SignedBundle.make(**filters.period(options), progress=progress)
            save(options["out"], bundle.chunks(progress))
        self.stdout.write(f"Bundled {count(bundle.snapshot.records, 'record')} in {options['out']}")
