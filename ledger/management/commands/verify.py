from argparse import ArgumentParser, Namespace
from typing import Any

from custos.cli import verify
from custos.evidence.checkpoints import parse_checkpoint
from ledger.management.base import ReadingCommand, chosen_export
from ledger.models import LostCheckpoint
from ledger.pacing import Pace


class Command(ReadingCommand):
    help = "Verify this server's ledger, or an export with --ledger. Exits 1 if it fails."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verify.add_arguments(parser)

    def read(self, **options: Any) -> int:
        own = not options["ledger"] and not options["since"]
        lost = LostCheckpoint.objects.filter(gap_seq=None).order_by("size").last() if own else None
        # What is left after a rollback verifies by itself, and must not be called OK.
        overrides = {"since": parse_checkpoint(lost.note)} if lost else {}
        pause = (lambda: None) if options["ledger"] else Pace().step
        return verify.run(chosen_export(options["ledger"]), Namespace(**options), pause, **overrides)
