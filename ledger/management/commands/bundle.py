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
        period = filters.period(options)
        # It verifies, finds the period if there is one, and writes.
        with progress_line(store.size(), passes=2 + any(period.values())) as progress:
            signed = SignedBundle.make(**period, progress=progress)
            save(options["out"], signed.chunks(progress))
        self.stdout.write(bundle.summary(signed.snapshot.records, options["out"]))
