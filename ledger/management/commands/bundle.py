from argparse import ArgumentParser
from typing import Any

from custos.cli import bundle
from custos.cli.output import save
from custos.cli.progress import progress_line
from ledger import filters, store
from ledger.bundles import SignedBundle
from ledger.management.base import ReadingCommand


class Command(ReadingCommand):
    help = f"{bundle.DESCRIPTION} In a cluster, run it on a worker, or with CUSTOS_TOKEN."

    def add_arguments(self, parser: ArgumentParser) -> None:
        bundle.add_arguments(parser)

    def read(self, **options: Any) -> None:
        with progress_line(store.size()) as progress:
            signed = SignedBundle.make(**filters.period(options), progress=progress)
            save(options["out"], signed.chunks(progress))
        self.stdout.write(bundle.summary(signed.snapshot.records, options["out"]))
