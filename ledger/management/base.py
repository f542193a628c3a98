"""What the commands that read the ledger share."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from django.core.management import CommandError
from django.db import DatabaseError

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


def save(path: Path, chunks: Iterable[bytes]) -> None:
    """Write a whole file or leave the one that was there, without holding it in memory."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: give the name of a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():  # A pipe or a device, which must not be replaced.
        with open(path, "wb") as stream:
            stream.writelines(chunks)
        return
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(draft, "wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
