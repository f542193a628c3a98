from argparse import ArgumentParser
from typing import Any

from custos.cli import receipt
from custos.cli.progress import progress_line
from custos.errors import NotFound
from ledger import archived_calls, archives, receipts
from ledger.call_ids import agents_that_used, only
from ledger.management.base import ReadingCommand


class Command(ReadingCommand):
    help = receipt.DESCRIPTION

    def add_arguments(self, parser: ArgumentParser) -> None:
        receipt.add_arguments(parser)

    def read(self, **options: Any) -> None:
        call, folders, archived = options["call"], options["archive"] or [], archives.size()
        if agents := agents_that_used(call, wanted := options["agent"].strip()):
            self.deliver(options["out"], [receipts.as_file(only(agents), call, to_the_end=True)])
            return
        with progress_line(archived) as progress:
            found = archived_calls.decisions(call, folders, progress)
        if not (agents := {agent for agent in found if wanted in ("", agent)}):
            advice = " in the database or in the archives found; if they were moved, pass --archive"
            raise NotFound(f"the ledger has no call {call!r}{advice if archived else ''}")
        self.deliver(options["out"], [receipts.of_archived(found[only(agents)], folders)])
