"""Writing a backup. It migrates nothing, so it can precede an upgrade's first start."""

import sqlite3
from contextlib import closing
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile

import msgspec
from django.conf import settings
from django.db import connection, transaction

from custos import __version__
from custos.errors import CustosError
from custos.evidence.records import timestamp
from custos_base.db import query
from custos_site.operations import home_lock, tables
from custos_site.operations.backup_file import CHECKPOINT, MANIFEST, Manifest, key_member
from custos_site.operations.installation import SQLITE, require_database
from ledger import bootstrap, checkpoint_file

_HEAD = "SELECT origin, size, checkpoint FROM ledger_head"
_MIGRATIONS = "SELECT app, name FROM django_migrations ORDER BY id"


def require_whole_installation() -> None:
    """A backup that lacked a key, or held a wrong one, would not restore."""
    require_database()
    bootstrap.create_or_check()
    bootstrap.require_ledger_key()


def write_backup(out: IO[bytes]) -> Manifest:
    # Both before the snapshot: a checkpoint read after it could vouch for records that it lacks.
    kept, keys = checkpoint_file.read(), _read_keys()
    with ZipFile(out, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        if settings.CUSTOS_CLUSTER:
            with transaction.atomic():
                query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                [head], migrations, columns = query(_HEAD), query(_MIGRATIONS), tables.dump_postgres(archive)
        else:
            with (
                home_lock.exclusive(settings.CUSTOS_HOME / "keys", "another backup is being taken"),
                home_lock.scratch(settings.CUSTOS_HOME, ".backup-") as scratch,
            ):
                tables.copy_sqlite(copy := scratch / SQLITE)
                with closing(sqlite3.connect(copy)) as snapshot:
                    [head], migrations = snapshot.execute(_HEAD), snapshot.execute(_MIGRATIONS).fetchall()
                archive.write(copy, SQLITE)
            columns = None
        connection.close()
        if keys != _read_keys():
            raise CustosError("the keys changed while the backup was taken: run it again")
        origin, size, newest = head
        for name, key in keys.items():
            archive.writestr(key_member(name), key)
        # The file is behind the snapshot, unless a restore has left the database behind the file.
        archive.writestr(CHECKPOINT, kept.note if kept else newest)
        manifest = Manifest(
            "custos-backup", 1, timestamp(), __version__, origin, size, migrations, list(keys), columns
        )
        archive.writestr(MANIFEST, msgspec.json.encode(manifest))
    return manifest


def _read_keys() -> dict[str, bytes]:
    files = sorted((settings.CUSTOS_HOME / "keys").iterdir())
    return {file.name: file.read_bytes() for file in files if file.is_file() and file.name[0] != "."}
