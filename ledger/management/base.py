"""What the commands that read the ledger share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from django.core.management import CommandError
from django.db import DatabaseError

from custos.cli.output import save
from custos.errors import CustosError
from custos.evidence.exports import Export, open_export
from custos_base.commands import ServerCommand
from ledger.sealing import seal_waiting
from ledger.snapshot import Snapshot


class ReadingCommand(ServerCommand):
    """Seals what is waiting, then calls `read`.

    A ledger that can't be sealed is when its evidence matters most, so `read` still runs, and the exit is 1.
    """

    def run(self, **options: Any) -> None:
        unsealed = None
        try:
            if not options.get("ledger"):
                seal_waiting()
        except (CustosError, OSError, DatabaseError) as error:
            unsealed = error
        try:
            failed = self.read(**options)
        except BrokenPipeError:  # Not bad input: the output's reader has left.
            raise
        except OSError as error:
            raise CommandError(str(error), returncode=2) from None
        if unsealed:
            raise CommandError(f"this covers only what was already sealed. {unsealed}")
        if failed:
            raise SystemExit(failed)

    def read(self, **options: Any) -> int | None:
        """Returns the exit code, if it is not 0."""
        raise NotImplementedError

    def deliver(self, out: Path | None, chunks: Iterable[bytes]) -> None:
        """To a file, or else to standard output."""
        if out:
            save(out, chunks)
            return
        for chunk in chunks:
            self.stdout.buffer.write(chunk)
        self.stdout.flush()


def chosen_export(ledger: str | None) -> Export:
    return open_export(ledger) if ledger else Snapshot.take().export()
