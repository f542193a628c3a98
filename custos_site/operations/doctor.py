"""`custos doctor`. It sets nothing up, and a check that raises is a finding like any other."""

import argparse
import os
import shutil
import stat
from collections import Counter
from pathlib import Path

from custos.errors import CustosError
from custos.evidence.report import count
from custos.home import home_path
from custos.text import one_line
from custos_site.operations import variables
from custos_site.operations.findings import Check, Findings, failure, ok, warning
from custos_site.operations.installation import is_cluster, start_django

LOW_DISK_BYTES, FULL_DISK_BYTES = 2**30, 64 * 2**20
NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "9p", "fuse.sshfs")


class DoctorReport:
    def __init__(self) -> None:
        self.levels: Counter[str] = Counter()

    def run(self, topic: str, check: Check) -> bool:
        """Print a check's findings. False if it could not go on to its end."""
        try:
            for finding in check():
                self._say(topic, *finding)
        except Exception as error:
            kind = "" if isinstance(error, CustosError) else f"{type(error).__name__}: "
            self._say(topic, *failure(kind + " ".join(str(error).split())))
            return False
        return True

    def _say(self, topic: str, level: str, text: str) -> None:
        self.levels[level] += 1
        print(f"{level:<5} {topic:<12} {one_line(text)}", flush=True)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="custos doctor",
        description="Look for common misconfiguration. Run it as the server's user, with its environment.",
    )
    parser.add_argument("--offline", action="store_true", help="don't call the public URL")
    options = parser.parse_args(argv)
    report = DoctorReport()
    report.run("environment", environment)
    whole = (
        report.run("home", home)
        and report.run("settings", settings)
        and _check_stores(report, options.offline)
    )
    summary = f"{count(report.levels['FAIL'], 'problem')}, {count(report.levels['warn'], 'warning')}."
    print(f"\n{summary}" if whole else f"\n{summary} Some checks could not run: fix these, and ask again.")
    return 1 if report.levels["FAIL"] else 0


def _check_stores(report: DoctorReport, offline: bool) -> bool:
    from custos_site.operations import checks, reachability

    report.run("address", reachability.address)
    if not offline:
        report.run("server", reachability.server)
    report.run("archive", archive)
    report.run("redis", checks.redis)
    report.run("tracing", checks.tracing)
    if not report.run("database", checks.database):
        return False
    for check in (checks.keys, checks.ledger, checks.users, checks.policies):
        report.run(check.__name__, check)
    return True


def environment() -> Findings:
    yield from map(warning, variables.unknown())


def home() -> Findings:
    folder = home_path()
    if not folder.is_dir():
        raise CustosError(f"there is no installation in {folder}: change folder or set CUSTOS_HOME")
    faults = [*_permissions(folder), *_disk(folder)]
    yield from faults or [ok(f"{folder} is private, and has room")]


def _permissions(folder: Path) -> Findings:
    if folder.stat().st_mode & 0o077:
        yield failure(f"other users can open {folder}: chmod 700 it")
    for key in sorted(folder.glob("keys/*.key")):
        if key.stat().st_mode & (stat.S_IRWXO | stat.S_IWGRP):
            yield failure(f"{key} is open to other users: chmod 600 it")
    for path in [folder, *sorted(folder.glob("custos.sqlite3*")), *sorted(folder.glob("*.lock"))]:
        if not os.access(path, os.R_OK | os.W_OK):
            yield failure(f"this user can't write {path}")
        elif path.stat().st_uid != folder.stat().st_uid:
            yield warning(f"{path} belongs to another user than its folder; was a command run as root?")


def _disk(folder: Path) -> Findings:
    if (free := shutil.disk_usage(folder).free) < LOW_DISK_BYTES:
        level = failure if free < FULL_DISK_BYTES else warning
        yield level(f"{free // 2**20} MiB are free in {folder}, and a full disk refuses every call")
    if (mounts := Path("/proc/self/mounts")).exists() and not is_cluster():
        kinds = {Path(place): kind for _, place, kind, *_ in map(str.split, mounts.read_text().splitlines())}
        real = folder.resolve()
        kind = next((kinds[place] for place in (real, *real.parents) if place in kinds), "")
        if kind.startswith(NETWORK_FILE_SYSTEMS):
            yield failure(f"{folder} is on {kind}, where SQLite's locks are not safe: use a local disk")
        elif kind == "tmpfs":
            yield warning(f"{folder} is in memory, and is lost at the next boot")


def settings() -> Findings:
    start_django()
    yield ok("cluster profile" if is_cluster() else "embedded profile")


def archive() -> Findings:
    """The worker first uses the folder when records are due, which may be months after it was set."""
    from django.conf import settings

    if not settings.CUSTOS_ARCHIVE_DIR:
        if os.environ.get("CUSTOS_ARCHIVE_DAYS", "").strip():
            yield warning("CUSTOS_ARCHIVE_DAYS does nothing without CUSTOS_ARCHIVE_DIR: everything is kept")
        return
    folder = Path(settings.CUSTOS_ARCHIVE_DIR)
    nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    if not nearest.is_dir():
        yield failure(f"nothing can be archived to {folder}, as {nearest} is not a folder")
    elif not os.access(nearest, os.W_OK | os.X_OK):
        level = warning if is_cluster() else failure  # A web host only reads the files.
        yield level(f"this user can't write {nearest}, which the worker needs to archive to {folder}")
    elif nearest != folder:
        yield warning(f"{folder} does not exist, and the worker will make it: is that the path you meant?")
    else:
        yield ok(f"after {count(settings.CUSTOS_ARCHIVE_DAYS, 'day')}, records move to {folder}")
