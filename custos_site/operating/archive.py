"""The backup file: a zip of a manifest, the keys, the newest checkpoint and the database."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal
from zipfile import BadZipFile, ZipFile

import msgspec

from custos.errors import InvalidInput

MANIFEST, CHECKPOINT, SQLITE = "manifest.json", "sealed.checkpoint", "custos.sqlite3"
MAX_SMALL_MEMBER = 2**20

FileName = Annotated[str, msgspec.Meta(pattern=r"\A[^./\x00][^/\x00]*\Z")]


class Manifest(msgspec.Struct):
    format: Literal["custos-backup"]
    v: Literal[1]
    created: str
    custos: str
    #: The ledger's name, as its checkpoints give it.
    origin: str
    records: int
    migrations: list[tuple[str, str]]
    keys: list[FileName]
    #: Each table's columns, in a backup of PostgreSQL. None in a backup of SQLite.
    tables: dict[str, list[str]] | None


def sync(path: Path) -> None:
    """Put a file, or a folder's list of names, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def table_member(table: str) -> str:
    return f"tables/{table}.copy"


def key_member(name: str) -> str:
    return f"keys/{name}"


class Backup:
    """An open backup. Its small parts are read at once; the database is read from `zip`."""

    def __init__(self, archive: ZipFile) -> None:
        self.zip = archive
        self.manifest = msgspec.json.decode(self._small(MANIFEST), type=Manifest)
        self.keys = {name: self._small(key_member(name)) for name in self.manifest.keys}
        self.checkpoint = self._small(CHECKPOINT).decode(errors="replace")
        tables = self.manifest.tables
        for member in [
            key_member("secret.key"),
            *([SQLITE] if tables is None else map(table_member, tables)),
        ]:
            archive.getinfo(member)

    def _small(self, member: str) -> bytes:
        with self.zip.open(member) as file:
            return file.read(MAX_SMALL_MEMBER)


@contextmanager
def open_backup(path: Path) -> Iterator[Backup]:
    """Each member's checksum is tested as its end is read, so damage may surface inside the block."""
    try:
        with ZipFile(path) as archive:
            try:
                backup = Backup(archive)
            except (KeyError, msgspec.DecodeError, RuntimeError) as error:
                raise BadZipFile(error) from None
            yield backup
    except (BadZipFile, zlib.error, EOFError) as error:
        raise InvalidInput(f"{path} is not a Custos backup, or it is damaged ({error})") from None
