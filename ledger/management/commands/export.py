from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from custos.errors import InvalidInput
from custos.evidence.checkpoints import read_kept_checkpoint
from custos.evidence.signing import BadEvidence
from ledger import anchor, founding
from ledger.management.base import ReadingCommand, save
from ledger.snapshot import Snapshot


class Command(ReadingCommand):
    help = "Write the ledger to a folder: ledger.jsonl, ledger.pub, ledger.checkpoint and policies/."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", type=Path, metavar="DIR", help="new, or an earlier export to update")

    def read(self, **options: Any) -> None:
        folder: Path = options["folder"]
        if (folder / "ledger.jsonl").exists() and not _is_earlier_export(folder):
            raise InvalidInput(
                f"{folder} holds a ledger that this one does not extend, and it would be lost: "
                "export to another folder"
            )
        snapshot = Snapshot.take()
        (folder / "policies").mkdir(parents=True, exist_ok=True)
        for file in snapshot.files():
            save(folder / file.name, file.chunks)
        self.stdout.write(f"Exported {snapshot.size:,} records to {folder}")


def _is_earlier_export(folder: Path) -> bool:
    try:
        earlier = read_kept_checkpoint(folder / "ledger.checkpoint")
    except (FileNotFoundError, BadEvidence):
        return False
    return anchor.extends(founding.head(), earlier)
