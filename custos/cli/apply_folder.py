"""Reads the folder that `custos apply` sends: its policy files, and its lists of agents and groups."""

import os
import unicodedata
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from custos.errors import InvalidInput, TooLarge
from custos.policy.document import Document
from custos.policy.problems import Refused
from custos.policy.shapes import NAME, Shape, list_of, mapping_of, record
from custos.text import one_line

EXTENSIONS = (".yaml", ".yml", ".json")
MAX_FILES = 1000
MAX_BYTES = 10 * 2**20


def _or_null(shape: Shape, meaning: Any = None) -> Shape:
    return Shape(lambda value: meaning if value is None else shape.read(value), shape.schema)


#: The files at the top of the folder that are not policies, by their names without the extension.
LISTS = {
    "agents": mapping_of(NAME, record({"policy": NAME, "owner": _or_null(NAME)}, "policy")),
    "groups": mapping_of(NAME, _or_null(record({"members": list_of(NAME), "policy": _or_null(NAME)}), {})),
}


def read_folder(folder: Path) -> dict[str, Any]:
    """Return the `files`, `agents` and `groups` of a request to the `apply` endpoint."""
    if not folder.is_dir():
        hint = "; for one file, use `custos policy publish`" if folder.is_file() else ""
        raise InvalidInput(one_line(f"{folder} is not a folder{hint}"))
    files: dict[str, str] = {}
    lists: dict[str, Document] = {}
    room = MAX_BYTES
    for path in _files(folder):
        name = unicodedata.normalize("NFC", path.relative_to(folder).as_posix())
        with path.open("rb") as file:
            source = file.read(room + 1)
        if (room := room - len(source)) < 0 or len(files) >= MAX_FILES:
            raise TooLarge(f"a folder can hold {MAX_FILES} files and {MAX_BYTES >> 20} MiB at most")
        if (kind := name.rpartition(".")[0].lower()) not in LISTS:
            files[name] = b64encode(source).decode()
        elif kind in lists:
            raise InvalidInput(f"both {lists[kind].name} and {name} list the {kind}; keep one")
        else:
            lists[kind] = Document(name, source)
    return {"files": files} | {kind: _entries(document, LISTS[kind]) for kind, document in lists.items()}


def _files(folder: Path, parents: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the YAML and JSON files at any depth, without hidden files and editors' copies."""
    if (real := folder.resolve()) in parents:
        raise InvalidInput(one_line(f"{folder} is a link to a folder that holds it"))
    for path in sorted(folder.iterdir()):
        name = path.name.lower()
        if name.startswith((".", "~", "#")):
            continue
        if path.is_dir():
            yield from _files(path, (*parents, real))
        elif name.endswith(EXTENSIONS):
            if not path.is_file():
                raise InvalidInput(one_line(f"{path} is neither a file nor a link to one"))
            yield path
        elif name.endswith(".txt") and os.path.splitext(name)[0].endswith(EXTENSIONS):
            raise InvalidInput(one_line(f"{path} ends in .txt, which some editors add; rename it"))


def _entries(document: Document, shape: Shape) -> dict[str, Any] | None:
    """Return a list's entries by name. An empty file says nothing, so that it prunes nothing."""
    try:
        return None if (data := document.read()) is None else dict(shape.read(data))
    except Refused as refused:
        raise document.error(*refused.faults) from None
