"""The backup file: a zip of a manifest, the keys, the newest checkpoint and the database."""

import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Annotated, Literal
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import msgspec

from custos.errors import InvalidInput
from custos_site.operations import backup_encryption
from custos_site.operations.installation import SQLITE

MANIFEST, CHECKPOINT = "manifest.json", "sealed.checkpoint"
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


def table_member(table: str) -> str:
    return f"tables/{table}.copy"


def key_member(name: str) -> str:
    return f"keys/{name}"


class Backup:
    """An open backup. Its small parts are read at once; the database is read from `zip`."""

    def __init__(self, archive: ZipFile) -> None:
        self.zip = archive
        if {member.compress_type for member in archive.infolist()} - {ZIP_DEFLATED, ZIP_STORED}:
            raise BadZipFile("it is compressed in another way")
        self.manifest = msgspec.json.decode(self._small(MANIFEST), type=Manifest)
        self.keys = {name: self._small(key_member(name)) for name in self.manifest.keys}
        self.checkpoint = self._small(CHECKPOINT).decode(errors="replace")
        tables = self.manifest.tables
        for member in [
            key_member("secret.key"),
            *([SQLITE] if tables is None else map(table_member, tables)),
        ]:
            archive.open(member).close()  # Which reads its header.

    def _small(self, member: str) -> bytes:
        with self.zip.open(member) as file:
            return file.read(MAX_SMALL_MEMBER)


@contextmanager
def open_backup(file: IO[bytes], name: str, passphrase: str | None, room: Path) -> Iterator[Backup]:
    """Each member's checksum is tested as its end is read, so damage may surface inside the block.

    A zip is read from its end, so one that is encrypted or piped is first put in a nameless file in `room`.
    """
    try:
        with ExitStack() as stack:
            start = file.read(len(backup_encryption.MAGIC))
            if start == backup_encryption.MAGIC or not file.seekable():
                source, file = file, stack.enter_context(tempfile.TemporaryFile(dir=room))
                if start == backup_encryption.MAGIC:
                    file.writelines(backup_encryption.decrypted(source, passphrase))
                else:
                    file.write(start)
                    shutil.copyfileobj(source, file)
                file.flush()
            try:
                backup = Backup(stack.enter_context(ZipFile(file)))
            except (KeyError, ValueError, RuntimeError, OSError) as error:
                raise BadZipFile(error) from None
            if (
                passphrase and start != backup_encryption.MAGIC
            ):  # Anyone could have put this one in its place.
                raise InvalidInput(f"{name} is not encrypted. If that is right, give no passphrase")
            yield backup
    except (BadZipFile, zlib.error, EOFError) as error:
        raise InvalidInput(f"{name} is not a Custos backup, or it is damaged ({error})") from None
