"""`custos backup`."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from custos.errors import Conflict, InvalidInput
from custos.evidence.report import count
from custos_site.operating.archive import sync
from custos_site.operating.commands import start_django


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="custos backup",
        description="Write the database, the keys and the newest checkpoint to one private file. "
        "The server may be running.",
    )
    parser.add_argument("file", metavar="FILE", help="a new file, or - for standard output")
    name = parser.parse_args(argv).file
    start_django()
    from custos_site.operating.snapshot import write_backup

    if name == "-":
        if sys.stdout.isatty():
            raise InvalidInput("a backup is not text: pipe it somewhere, or name a file")
        write_backup(sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return 0
    if os.path.lexists(path := Path(name).expanduser()):
        raise Conflict(f"{path} exists, and a backup replaces nothing: name a new file")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The name appears only once the whole file is on disk.
    descriptor, draft = tempfile.mkstemp(prefix=".custos-backup-", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            manifest = write_backup(file)
        sync(Path(draft))
        os.rename(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync(path.parent)
    print(f"Backed up {count(manifest.records, 'record')} to {path}")
    print("It holds the private keys: keep it as you would keep them.")
    return 0
