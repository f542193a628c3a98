"""Reads a local ledger across the files that it has rolled over into.

Each file but the first begins with a `ledger.archive` record, which names the one before it. Nothing here
verifies: whoever checks the lines sees whether the files join up.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from custos.evidence.archive_record import Archived
from custos.evidence.lines import MAX_LINE_BYTES, BadRecord, TornLine, read_batches
from custos.evidence.sealing import ARCHIVE

#: Beside the ledger. Ledgers may share it, as each file is named after its first line.
FOLDER = "ledger-archive"

_NAME = re.compile(r"[0-9a-f-]{1,80}\.jsonl")
_ARCHIVES = f'{{"action":"{ARCHIVE}"'.encode()
_SEARCH_BYTES = 2**16


class MissingFile(BadRecord):
    """`line` is the record that names it."""

    def __init__(self, path: Path, said: Archived, line: bytes) -> None:
        advice = "If it was moved, pass --archive DIR; to check only the later records, pass --skip-missing"
        super().__init__(
            "missing_archive", f"{path}, with records {said.start} to {said.stop - 1}, is missing. {advice}"
        )
        self.line = line


def first_line(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.readline(MAX_LINE_BYTES).removesuffix(b"\n")


def rolled_from(line: bytes) -> Archived | None:
    """Returns what a file's first line says of the file before it, if there is one."""
    with suppress(BadRecord):
        if line.startswith(_ARCHIVES) and _NAME.fullmatch((said := Archived.read(line)).file):
            return said
    return None


def has_rolled(ledger: Path) -> bool:
    with open(ledger, "rb") as file:
        return rolled_from(first_line(file)) is not None


def _earlier(ledger: Path, line: bytes, moved: Mapping[str, Path] = {}, start: int = 0) -> Iterator[Path]:
    """Yields the files before the one that begins with `line`, newest first, back to record `start`."""
    seen = set()
    while (said := rolled_from(line)) and said.stop > start and said.file not in seen:
        seen.add(said.file)
        path = moved.get(said.file) or ledger.parent / FOLDER / said.file
        if not path.is_file():
            raise MissingFile(path, said, line)
        yield path
        with open(path, "rb") as file:
            line = first_line(file)


def batches(ledger: Path, moved: Mapping[str, Path] = {}, start: int = 0) -> Iterator[list[bytes]]:
    """Yields every line, from the file that begins with record `start`. `moved` gives files by name."""
    # Opened first: if the ledger rolls over meanwhile, this is still the file that follows the others.
    with open(ledger, "rb") as newest:
        for path in reversed(list(_earlier(ledger, first_line(newest), moved, start))):
            with open(path, "rb", buffering=0) as file:
                try:
                    yield from read_batches(file)
                except TornLine:
                    raise BadRecord("bad_archive", f"{path} is damaged or cut off") from None
        newest.seek(0)
        yield from read_batches(newest)


def after_missing(ledger: Path) -> bytes | None:
    """Returns the record that names the newest missing file, or None if all are there."""
    with open(ledger, "rb") as file:
        try:
            list(_earlier(ledger, first_line(file)))
        except MissingFile as missing:
            return missing.line
    return None


def last_occurrence(ledger: Path, text: bytes) -> bytes:
    """Returns the last `text` in the files that are there, with the rest of its line."""
    with open(ledger, "rb") as newest, suppress(MissingFile):
        if found := last_in(newest, text):
            return found
        for path in _earlier(ledger, first_line(newest)):
            with open(path, "rb") as file:
                if found := last_in(file, text):
                    return found
    return b""


def last_in(file: IO[bytes], text: bytes, after: int = 0) -> bytes:
    """Returns the last `text` in one file, with the rest of its line. It stops looking at about `after`."""
    for end in range(file.seek(0, os.SEEK_END), max(after, 0), -_SEARCH_BYTES):
        start = file.seek(max(0, end - _SEARCH_BYTES))
        if (found := file.read(end - start + len(text)).rfind(text)) >= 0:
            file.seek(start + found + len(text))
            return (text + file.readline()).strip()
    return b""
