"""Writes a command's result to a file."""

import os
from collections.abc import Iterable
from pathlib import Path


def save(path: Path, chunks: Iterable[bytes]) -> None:
    """Write a whole file or leave the one that was there, without holding it in memory."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: give the name of a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():  # A pipe or a device, which must not be replaced.
        with open(path, "wb") as stream:
            stream.writelines(chunks)
        return
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(draft, "wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
