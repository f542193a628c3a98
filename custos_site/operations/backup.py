"""`custos backup`."""

import argparse
import os
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from io import RawIOBase
from pathlib import Path
from typing import IO, Any, cast

from custos.cli.progress import progress_line
from custos.errors import Conflict, InvalidInput
from custos.evidence.report import count
from custos.home import sync
from custos_site.operations import backup_encryption
from custos_site.operations.backup_encryption import VARIABLE
from custos_site.operations.backup_file import Manifest
from custos_site.operations.installation import start_django


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="custos backup",
        description="Write the database, the keys and the newest checkpoint to one private file. "
        "The server may be running.",
    )
    parser.add_argument("file", metavar="FILE", help="a new file, or - for standard output")
    backup_encryption.add_option(parser, "encrypt")
    parser.add_argument("--unencrypted", action="store_true", help="write the private keys in clear")
    options = parser.parse_args(argv)
    passphrase = backup_encryption.read_passphrase(options.passphrase_file)
    if passphrase and options.unencrypted:
        raise InvalidInput(f"give --unencrypted or a passphrase, not both (is {VARIABLE} set?)")
    if not (passphrase or options.unencrypted):
        raise InvalidInput(
            f"a backup holds every private key. Encrypt it with a passphrase, in --passphrase-file or "
            f"{VARIABLE}, or pass --unencrypted"
        )
    start_django()
    from custos_site.operations.backup_writer import require_whole_installation

    require_whole_installation()
    if options.file == "-":
        if sys.stdout.isatty():
            raise InvalidInput("a backup is not text: pipe it somewhere, or name a file")
        with open(sys.stdout.fileno(), "wb", closefd=False) as file:
            _write(file, passphrase)
        return 0
    path = Path(options.file).expanduser()
    if path.is_dir() or options.file.endswith("/"):
        raise InvalidInput(f"{path} is a folder: name a new file in it")
    manifest = _write_new_file(path, passphrase)
    print(f"Backed up {count(manifest.records, 'record')} to {path}")
    print(
        "It is encrypted. Keep the passphrase on another machine too: nothing else opens it."
        if passphrase
        else "It holds the private keys, and is not encrypted."
    )
    return 0


def _write_new_file(path: Path, passphrase: str | None) -> Manifest:
    """The name appears only once the whole file is on disk."""
    _require_new(path)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix=".custos-backup-", dir=path.parent)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InvalidInput(f"can't write in {path.parent}: {cause}") from None
    try:
        with open(descriptor, "wb") as file:
            manifest = _write(file, passphrase)
        _require_new(path)  # Again, as that took time. Not every disk for backups has hard links.
        os.rename(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync(path.parent)
    return manifest


def _require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise Conflict(f"{path} exists, and a backup replaces nothing: name a new file")


def _write(file: IO[bytes], passphrase: str | None) -> Manifest:
    from custos_site.operations.backup_writer import write_backup

    on_disk = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    if on_disk:  # Also one that a shell made, for `backup - > FILE`.
        with suppress(OSError):
            os.fchmod(file.fileno(), 0o600)
        if os.fstat(file.fileno()).st_mode & 0o077 and not passphrase:
            raise InvalidInput("the file can't be made private there: encrypt it, with --passphrase-file")
    with progress_line(what="bytes written") as progress:
        forward = cast(IO[bytes], _Forward(file, progress))
        out = backup_encryption.Encrypter(forward, passphrase) if passphrase else forward
        manifest = write_backup(cast(IO[bytes], out))
        if isinstance(out, backup_encryption.Encrypter):
            out.finish()
    file.flush()
    if on_disk:
        os.fsync(file.fileno())
    return manifest


class _Forward(RawIOBase):
    """Counts what is written, and can't seek: zipfile would mend headers, which spoils a `>>` file."""

    def __init__(self, out: IO[bytes], progress: Callable[[int], None]) -> None:
        self._out, self._progress, self._size = out, progress, 0

    def write(self, data: Any) -> int:
        self._size += (written := self._out.write(data))
        self._progress(self._size)
        return written
