from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from custos.cli.verify import progress_line
from custos.evidence.report import count
from ledger import store
from ledger.bundles import SignedBundle
from ledger.management.base import ReadingCommand, save


class Command(ReadingCommand):
    help = (
        "Write the ledger as one signed archive. It needs the ledger's key: in a cluster, run it on a worker."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("out", type=Path, metavar="OUT.tar.gz")

    def read(self, **options: Any) -> None:
        with progress_line(store.size()) as progress:
            bundle = SignedBundle.make(progress)
            save(options["out"], bundle.chunks(progress))
        self.stdout.write(f"Bundled {count(bundle.snapshot.size, 'record')} in {options['out']}")
