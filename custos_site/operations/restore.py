"""`custos restore`. It runs ahead of Django, whose settings would draw new keys in an empty home."""

import argparse
import os
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

from django.db import connection, transaction

from custos.errors import Conflict, InvalidInput
from custos.evidence.checkpoints import Checkpoint, parse_checkpoint, read_kept_checkpoint
from custos.evidence.records import COMMAND_LINE
from custos.evidence.report import count
from custos.evidence.signing import BadEvidence
from custos.home import ensure_home, home_path, sync, write_durably
from custos_base import key_files
from custos_site.operations import backup_encryption, home_lock
from custos_site.operations.backup_file import CHECKPOINT, Backup, open_backup
from custos_site.operations.installation import (
    SQLITE,
    announce,
    is_cluster,
    require_connection,
    require_database,
    start_django,
)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="custos restore",
        description="Restore a backup into CUSTOS_HOME and, in a cluster, an empty database. "
        "It never overwrites an installation.",
    )
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="what `custos backup` wrote, or - for standard input")
    backup_encryption.add_option(parser, "decrypt")
    add("--checkpoint", type=Path, metavar="FILE", help="a newer checkpoint from elsewhere, as a witness's")
    add("--accept-gap", action="store_true", help="record that sealed records were lost, and go on")
    add("--external", action="store_true", help="no FILE: the database was restored with other tools")
    options = parser.parse_args(argv)
    if options.file and options.external:
        parser.error("--external takes no FILE")
    if not (options.file or options.external or options.accept_gap):
        parser.error("name a backup FILE, or pass --accept-gap or --external")
    if options.checkpoint and not options.file:
        parser.error("--checkpoint needs a backup FILE")
    if options.file:
        outside = [_given_checkpoint(options.checkpoint)] if options.checkpoint else []
        _restore_file(options.file, backup_encryption.read_passphrase(options.passphrase_file), outside)
    else:
        _adopt_database(external=options.external)
    status = _check_for_gap(accept_gap=options.accept_gap)
    announce()
    return status


def _given_checkpoint(path: Path) -> Checkpoint:
    try:
        return read_kept_checkpoint(path.expanduser())
    except BadEvidence as error:
        raise InvalidInput(str(error)) from None


def _restore_file(name: str, passphrase: str | None, outside: list[Checkpoint]) -> None:
    if name == "-" and sys.stdin.isatty():
        raise InvalidInput("pipe a backup in, or name a file")
    with sys.stdin.buffer if name == "-" else open(Path(name).expanduser(), "rb") as file:
        home_lock.require_owner(home := home_path())
        with (
            home_lock.exclusive(
                ensure_home(), f"Custos is running in {home}: stop each of its processes first"
            ),
            open_backup(file, "the input" if name == "-" else name, passphrase, home) as backup,
        ):
            _restore(backup, outside)


def _restore(backup: Backup, outside: list[Checkpoint]) -> None:
    """Everything is made ready out of sight. The database appears last, whole, or not at all."""
    home, cluster = home_path(), is_cluster()
    kept = [read_kept_checkpoint(home / CHECKPOINT)] if (home / CHECKPOINT).exists() else []
    checkpoints = [parse_checkpoint(backup.checkpoint), *outside, *kept]
    _require_no_installation(home, backup, cluster)
    _require_origin(checkpoints, backup.manifest.origin)
    keys = {
        name: key_files.protected(key, Path(name)) if name.endswith(".key") else key
        for name, key in backup.keys.items()
    }
    with home_lock.scratch(home, ".restore-") as stage:
        _install_keys(stage, keys)
        if backup.manifest.tables is None:
            with backup.zip.open(SQLITE) as member, open(stage / SQLITE, "wb") as file:
                shutil.copyfileobj(member, file, 2**20)
            (stage / SQLITE).chmod(0o600)
        os.environ["CUSTOS_HOME"] = str(stage)
        start_django()
        require_connection()
        with transaction.atomic() if cluster else nullcontext():
            expired = _load(backup, stage, checkpoints)
            _install_keys(home, keys)
            newest = max(checkpoints, key=lambda checkpoint: checkpoint.size)
            write_durably(home / CHECKPOINT, newest.note.encode(), replace=False)
        connection.close()  # Which folds SQLite's log into its file.
        if not cluster:
            sync(stage / SQLITE)
            os.link(stage / SQLITE, home / SQLITE)
            sync(home)
    _move_django_to(home)
    print(f"Restored {count(backup.manifest.records, 'record')}, as of {backup.manifest.created}, to {home}")
    _report_what_ended(expired)


def _load(backup: Backup, stage: Path, checkpoints: list[Checkpoint]) -> int:
    from custos_base.commands import prepare
    from custos_site.operations import after_restore, tables
    from ledger import checkpoint_file

    manifest = backup.manifest
    if unknown := tables.unknown_migrations(manifest.migrations):
        raise InvalidInput(
            f"this backup is from Custos {manifest.custos}, which has {unknown[0]}: upgrade first"
        )
    if connection.vendor == "postgresql":
        if tables.own_tables():
            raise Conflict("the database in DATABASE_URL already holds Custos's tables: name an empty one")
        tables.load_postgres(manifest, backup.zip, stage / SQLITE)
    prepare()
    for checkpoint in checkpoints:  # The database lists each that it does not extend, and halts sealing.
        write_durably(checkpoint_file.path(), checkpoint.note.encode())
        checkpoint_file.compare()
    return after_restore.admit_restore(by=COMMAND_LINE, backup_created=manifest.created)


def _adopt_database(*, external: bool) -> None:
    start_django()
    from custos_base.commands import prepare
    from custos_site.operations import after_restore

    require_database()
    prepare()
    if external:
        _report_what_ended(after_restore.admit_restore(by=COMMAND_LINE))


def _check_for_gap(*, accept_gap: bool) -> int:
    from custos_site.operations import after_restore
    from ledger import checkpoint_file

    if accept_gap:
        lost = after_restore.accept_gap(by=COMMAND_LINE)
        print(
            f"Recorded the loss of {count(lost, 'checkpoint')} on the ledger. Sealing goes on."
            if lost
            else "There is no gap: the database extends every checkpoint that is known here."
        )
    try:
        checkpoint_file.checked_head()
    except checkpoint_file.BehindCheckpoint as behind:
        print(f"custos: {behind}", file=sys.stderr)
        return 1
    return 0


def _report_what_ended(expired: int) -> None:
    print(f"Expired {count(expired, 'held call')}, and ended every grant, sign-in and one-time link.")
    print(
        "Changes made since the backup are undone: "
        "repeat any revocation, deactivation, erasure, pause, policy change or rotation."
    )


def _require_no_installation(home: Path, backup: Backup, cluster: bool) -> None:
    if not cluster and backup.manifest.tables is not None:
        raise InvalidInput("this is a backup of the cluster profile: set DATABASE_URL and REDIS_URL")
    # A log that outlived its database would be played into the new one.
    found = [name for name in (SQLITE, f"{SQLITE}-wal", f"{SQLITE}-shm") if os.path.lexists(home / name)]
    if found and not cluster:
        raise Conflict(
            f"{home} holds an installation, which a restore never overwrites. Stop the server and move "
            f"{', '.join(found)} away, or set CUSTOS_HOME to a new folder"
        )
    secret = home / "keys" / "secret.key"
    # The secret may since have been rotated or wrapped, but ledger.pub stays the first key.
    if secret.exists() and not any(_holds(home, name, backup) for name in ("secret.key", "ledger.pub")):
        raise Conflict(f"{secret} belongs to another installation: set CUSTOS_HOME to a new folder")


def _holds(home: Path, name: str, backup: Backup) -> bool:
    path = home / "keys" / name
    return name in backup.keys and path.exists() and path.read_bytes().strip() == backup.keys[name].strip()


def _require_origin(checkpoints: list[Checkpoint], origin: str) -> None:
    for checkpoint in checkpoints:
        if checkpoint.origin != origin:
            raise Conflict(f"a checkpoint of {checkpoint.origin} is at hand, but this ledger is {origin}")


def _install_keys(home: Path, keys: dict[str, bytes]) -> None:
    """A key that differs, as after a later rotation, is kept under another name."""
    (home / "keys").mkdir(mode=0o700, exist_ok=True)
    for name, key in keys.items():
        path = home / "keys" / name
        if path.exists() and path.read_bytes().strip() != key.strip():
            path.rename(path.with_name(f"{path.stem}.before-restore-{os.urandom(4).hex()}{path.suffix}"))
        if not path.exists():
            write_durably(path, key, replace=False, mode=0o644 if name.endswith(".pub") else 0o600)


def _move_django_to(home: Path) -> None:
    from django.conf import settings

    os.environ["CUSTOS_HOME"], settings.CUSTOS_HOME = str(home), home
    if connection.vendor == "sqlite":
        connection.settings_dict["NAME"] = home / SQLITE
