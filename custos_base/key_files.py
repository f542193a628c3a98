"""Reading and writing the server's key files. It needs no Django, as the settings use it."""

from pathlib import Path

from custos.home import read_secret


def read(path: Path) -> bytes:
    return read_secret(path)


def draw(path: Path) -> None:
    if not path.exists():
        read_secret(path, create=True)
