"""Custos's tables, copied out of either database and into PostgreSQL."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from django.apps import apps
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

from approvals.models import Payload
from custos_base.db import query
from custos_site.operations.backup_file import Manifest, table_member

#: Held arguments. A restore releases none of them, and a backup must not outlive their erasure.
LEFT_OUT = Payload._meta.db_table
CHUNK_BYTES = 2**20

_quoted = connection.ops.quote_name


def own_tables() -> list[str]:
    """By prefix, not by model, as the database may be of an older version than this code."""
    prefixes = ("django_", *(f"{app.label}_" for app in apps.get_app_configs()))
    return [table for table in connection.introspection.table_names() if table.startswith(prefixes)]


def unknown_migrations(applied: Iterable[tuple[str, str]]) -> list[str]:
    """Those that only a newer version of Custos has."""
    known = MigrationLoader(None).graph.nodes
    return sorted(f"{app}.{name}" for app, name in applied if (app, name) not in known)


def copy_sqlite(target: Path) -> None:
    """One snapshot, which writers don't wait for. It has no free pages, where erased text could linger."""
    target.touch(mode=0o600)
    query("VACUUM INTO %s", [str(target)])
    with closing(sqlite3.connect(target, isolation_level=None)) as copy:
        copy.executescript(f"PRAGMA journal_mode=OFF; PRAGMA secure_delete=ON; DELETE FROM {LEFT_OUT}")


def dump_postgres(archive: ZipFile) -> dict[str, list[str]]:
    """Write each table in COPY's text format, in the caller's transaction. Returns their columns."""
    tables = _columns()
    with connection.cursor() as cursor, connection.wrap_database_errors:
        for table, columns in tables.items():
            with (
                archive.open(table_member(table), "w", force_zip64=True) as member,
                cursor.copy(f"COPY {_listed(table, columns)} TO STDOUT") as rows,
            ):
                chunk = bytearray()
                for row in rows:
                    chunk += row
                    if len(chunk) > CHUNK_BYTES:
                        member.write(chunk)
                        chunk.clear()
                member.write(chunk)
    return tables


def load_postgres(manifest: Manifest, archive: ZipFile, sqlite_file: Path) -> None:
    """Make the tables as the backup's version had them, and fill them, in the caller's transaction."""
    MigrationExecutor(connection).migrate(list(manifest.migrations))
    with connection.cursor() as cursor, connection.wrap_database_errors:
        for table, columns in (manifest.tables or _columns()).items():
            with cursor.copy(f"COPY {_listed(table, columns)} FROM STDIN") as target:
                if manifest.tables:
                    with archive.open(table_member(table)) as member:
                        while chunk := member.read(CHUNK_BYTES):
                            target.write(chunk)
                else:
                    _copy_rows(sqlite_file, table, columns, target)
            for sequence in connection.introspection.get_sequences(cursor, table):
                following = f"COALESCE(MAX({_quoted(sequence['column'])}), 0) + 1"
                query(f"SELECT setval(%s, {following}, false) FROM {_quoted(table)}", [sequence["name"]])
            query(f"ANALYZE {_quoted(table)}")
    # Also for the migrations that follow: a table whose checks are put off can't be altered.
    query("SET CONSTRAINTS ALL IMMEDIATE")


def _copy_rows(sqlite_file: Path, table: str, columns: list[str], target: Any) -> None:
    """PostgreSQL reads SQLite's spelling of booleans, JSON and times (both are in UTC) as it is."""
    with closing(sqlite3.connect(sqlite_file)) as source:
        for row in source.execute(f"SELECT {','.join(map(_quoted, columns))} FROM {_quoted(table)}"):
            target.write_row(row)


def _columns() -> dict[str, list[str]]:
    with connection.cursor() as cursor:
        return {
            table: [column.name for column in connection.introspection.get_table_description(cursor, table)]
            for table in own_tables()
            if table not in (LEFT_OUT, "django_migrations")
        }


def _listed(table: str, columns: list[str]) -> str:
    return f"{_quoted(table)} ({','.join(map(_quoted, columns))})"
