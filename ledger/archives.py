"""Reads the ledger across its archived part. Records below `size()` are in files, and not in the database."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

from django.conf import settings

from custos.errors import RequestFailed
from custos.evidence import merkle
from custos.evidence.archive_record import Archived
from custos.evidence.archives import ArchiveFile, file_hash, read_archives
from custos_base.db import query
from ledger import store
from ledger.models import Archive
from ledger.store import PAGE


class OutOfReach(RequestFailed):
    """The records were archived, and this process can't read their file."""

    status = 410
    code = "archived"


def size() -> int:
    """Returns how many records are archived, which is also the number of the first that is not."""
    return query("SELECT MAX(stop) FROM ledger_archive")[0][0] or 0


def last() -> Archive | None:
    return Archive.objects.order_by("stop").last()


def notice() -> str:
    """Says where the archived part ends, or nothing if there is none."""
    if (archive := last()) is None:
        return ""
    return f"Records 0 to {archive.stop - 1}, the last stamped {archive.latest}, are archived."


def files(start: int, stop: int, folders: Sequence[Path] = ()) -> Iterator[ArchiveFile]:
    """Yields the files that hold these records, each checked against the hash that the ledger has of it."""
    while start < stop and (archive := Archive.objects.filter(stop__gt=start).order_by("stop").first()):
        yield locate(archive, folders)
        start = archive.stop


def locate(archive: Archive, folders: Sequence[Path] = ()) -> ArchiveFile:
    said = Archived.read(bytes(archive.line))
    where = f"records {said.start} to {said.stop - 1} are archived in {said.file}"
    for folder in filter(None, [*map(str, folders), settings.CUSTOS_ARCHIVE_DIR, archive.folder]):
        try:
            found = file_hash(path := Path(folder, said.file))
        except OSError:
            continue
        if found != said.file_hash:
            raise OutOfReach(f"{where}, and that file has been changed")
        return ArchiveFile(said.start, said.stop, path)
    raise OutOfReach(f"{where}, which this server can't find")


def batches(
    stop: int, start: int = 0, folders: Sequence[Path] = (), *, pages: int = 1
) -> Iterator[list[bytes]]:
    """Yields the lines from wherever they are, even if they are archived while it reads."""
    while start < stop:
        end = min(stop, start - start % PAGE + pages * PAGE)
        rows = store.between(start, end)
        # The rows before the size: they are deleted only once it has passed them.
        if len(rows) < end - start and start < (archived := size()):
            end = min(stop, archived)
            yield from read_archives(files(start, end, folders), start, end)
        else:
            yield [line for _, line in rows]
        start = end


def tree(folders: Sequence[Path] = ()) -> merkle.StoredTree:
    """Returns the whole Merkle tree. Its small subtrees in the archived part are hashed from the files."""

    @lru_cache(4)
    def page(number: int) -> list[bytes]:
        stop = min(store.size(), (number + 1) * PAGE)
        return list(chain.from_iterable(batches(stop, number * PAGE, folders)))

    @lru_cache(64)  # The proofs of one call's records need the same few blocks.
    def lines(start: int, stop: int) -> list[bytes]:
        rows = store.between(start, stop)
        if len(rows) < stop - start and start < size():
            return page(start // PAGE)[start % PAGE :][: stop - start]
        return [line for _, line in rows]

    def nodes(ids: list[int]) -> dict[int, bytes]:
        found = store.nodes(ids)
        for node in set(ids) - found.keys():
            start, stop = merkle.span_of(node)
            if stop - start < PAGE and start < size():
                found[node] = merkle.root_of_hashes(merkle.leaf_hashes(lines(start, stop)))
        return found

    return merkle.StoredTree(nodes, lines)
