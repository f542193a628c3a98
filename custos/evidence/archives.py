"""Reads archives: the files that hold a ledger's first records, once a server has moved them out."""

import gzip
import hashlib
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from custos.errors import InvalidInput
from custos.evidence import rolled_files
from custos.evidence.archive_record import Archived
from custos.evidence.checkpoints import parse_checkpoint
from custos.evidence.exports import Export
from custos.evidence.lines import BadRecord, TornLine, read_batches
from custos.evidence.signing import BadEvidence

_NAME = re.compile(r"custos-([0-9a-f]{8})-([0-9]{12,})-([0-9]{12,})\.tar\.gz")


class ArchiveFile(NamedTuple):
    start: int
    stop: int
    path: Path


def file_name(origin: str, start: int, stop: int) -> str:
    return f"custos-{_ledger_id(origin)}-{start:012}-{stop - 1:012}.tar.gz"


def _ledger_id(origin: str) -> str:
    return origin.removeprefix("custos/")[:8]


def file_hash(path: Path) -> str:
    with open(path, "rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def read_archives(files: Iterable[ArchiveFile], start: int, stop: int) -> Iterator[list[bytes]]:
    """Yields the lines from record `start` up to `stop`, out of consecutive files. It verifies nothing."""
    for file in files:
        seq, end = file.start, min(file.stop, stop)
        try:
            for lines in _batches(file.path):
                if wanted := lines[max(start - seq, 0) : end - seq]:
                    yield wanted
                if (seq := seq + len(lines)) >= end:
                    break
        except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error, TornLine):
            pass
        if seq < end:
            raise BadRecord("bad_archive", f"{file.path} is damaged or cut off", seq)


def _batches(path: Path) -> Iterator[list[bytes]]:
    with tarfile.open(path, "r:gz") as archive:
        for member in archive:
            if member.name == "bundle/ledger.jsonl" and (lines := archive.extractfile(member)):
                yield from read_batches(lines)


def with_archives(export: Export, folders: Sequence[Path | str]) -> Export:
    """Returns the whole history: the archives in these folders, then the export's own lines."""
    paths = {path.name: path for folder in folders for path in _listed(Path(folder).expanduser())}
    if (file := export.file) and export.archived is None:
        export = replace(export, batches=lambda: rolled_files.batches(file, paths))
    if (archived := export.archived) is None:
        return replace(export, archive_files=paths)

    def batches() -> Iterator[list[bytes]]:
        stop = Archived.read(archived).stop
        yield from read_archives(_leading_up_to(stop, paths, export), 0, stop)
        yield from export.batches()

    return replace(export, batches=batches, archived=None, archive_files=paths)


def without_missing_files(export: Export) -> Export:
    """Returns a local ledger from after the newest of its earlier files that is missing, if one is."""
    if (file := export.file) is None or not (line := rolled_files.after_missing(file)):
        return export
    start = Archived.read(line).stop
    return replace(export, batches=lambda: rolled_files.batches(file, start=start), archived=line)


def _listed(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InvalidInput(f"{folder} is not a folder of archives")
    return sorted(folder.iterdir())


def _leading_up_to(stop: int, paths: dict[str, Path], export: Export) -> list[ArchiveFile]:
    """Follows the files backwards, which passes over any that a crash left before it was recorded."""
    if export.checkpoint is None:
        raise BadEvidence("the checkpoint is missing")
    ours = _ledger_id(parse_checkpoint(export.checkpoint).origin)
    named = ((parts, path) for name, path in paths.items() if (parts := _NAME.fullmatch(name)))
    files = (ArchiveFile(int(name[2]), int(name[3]) + 1, path) for name, path in named if name[1] == ours)
    by_stop, found = {file.stop: file for file in files if file.start < file.stop}, []
    while stop:
        if stop not in by_stop:
            raise BadRecord("missing_archive", f"the archive that ends with record {stop - 1} is missing")
        found.append(by_stop[stop])
        stop = by_stop[stop].start
    return found[::-1]
