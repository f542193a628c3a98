"""An export: a ledger's lines with its checkpoint, first public key and policies, wherever they are held."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from custos.errors import InvalidInput, TooLarge
from custos.evidence import rolled_files
from custos.evidence.checkpoints import read_note
from custos.evidence.lines import MAX_LINE_BYTES
from custos.evidence.signing import b64, read_public_key
from custos.home import home_path, write_durably

MAX_POLICY_BYTES = 8 * 2**20


@dataclass
class Export:
    """`batches()` gives the lines, less their newlines, a few thousand at a time. It may be called again."""

    batches: Callable[[], Iterable[list[bytes]]]
    checkpoint: str | None
    public: bytes | None
    policies: Mapping[str, bytes] = field(default_factory=dict)
    name: str = "the ledger"
    #: If the first records are left out, the line of the `ledger.archive` record that moved the last of them.
    archived: bytes | None = None
    #: The archives that the first records are read from, by name.
    archive_files: Mapping[str, Path] = field(default_factory=dict)
    #: The file that the last lines are read from, if they are on disk.
    file: Path | None = None

    def missing_files(self) -> str:
        """Name the files of an export that this one lacks."""
        stem = self.file.stem if self.file else "ledger"
        lacks = {
            f"{stem}.pub": self.public is None,
            f"{stem}.checkpoint": self.checkpoint is None,
            "policies/": not self.policies,
        }
        return ", ".join(name for name, is_missing in lacks.items() if is_missing)


class PolicyFiles(Mapping[str, bytes]):
    """Snapshots by name, read when they are asked for."""

    def __init__(self, paths: dict[str, Path]) -> None:
        self._paths = paths

    def __getitem__(self, name: str) -> bytes:
        if self._paths[name].stat().st_size > MAX_POLICY_BYTES:
            raise TooLarge(f"{self._paths[name]} is too large to be a policy")
        return self._paths[name].read_bytes()

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


def open_export(ledger: Path | str | None = None) -> Export:
    """The export around a ledger file, or in a folder. By default, the local gate's in CUSTOS_HOME."""
    path = home_path() if ledger is None else Path(ledger).expanduser()
    if ledger is None or path.is_dir():
        path /= "ledger.jsonl"
    if not path.is_file():
        advice = "; change folder, set CUSTOS_HOME or pass --ledger" if ledger is None else ""
        raise InvalidInput(f"there is no ledger at {path}{advice}")
    with open(path, "rb") as file:
        if file.read(3) == b"\x1f\x8b\x08":
            raise InvalidInput(f"{path} is compressed; for a bundle, use `custos verify-bundle`")

    def batches() -> Iterator[list[bytes]]:
        return rolled_files.batches(path)

    # The checkpoint is read first, so a gate that is writing can only be ahead of it.
    checkpoint, key = read_note(path.with_suffix(".checkpoint")), path.with_suffix(".pub")
    public = read_public_key(key) if key.exists() else None
    policies, archived = _Folder(path.parent / "policies"), None
    if path.with_suffix(".archived").is_file():
        with open(path.with_suffix(".archived"), "rb") as file:
            archived = file.read(MAX_LINE_BYTES).removesuffix(b"\n")
    return Export(batches, checkpoint, public, policies, str(path), archived, file=path)


class _Folder(PolicyFiles):
    """Listed each time it is walked, as a running gate may add to it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        iter(self)

    def __iter__(self) -> Iterator[str]:
        self._paths = {path.name: path for path in self._folder.glob("*") if path.is_file()}
        return super().__iter__()


def write_export(export: Export, folder: Path | str) -> None:
    """Write ledger.jsonl, ledger.pub, ledger.checkpoint and policies/.

    An earlier export in the folder is replaced only by one that begins with it, since it may be the only
    copy of records that have been lost since.
    """
    folder = Path(folder).expanduser()
    target = folder / "ledger.jsonl"
    if (folder / "ledger.key").exists():
        raise InvalidInput(f"{folder} holds a gate's own ledger; export to another folder")
    (folder / "policies").mkdir(parents=True, exist_ok=True)
    draft = folder / f".ledger.{os.urandom(6).hex()}"
    try:
        _write_if_extending(export, draft, target)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
    if not export.archived:
        (folder / "ledger.archived").unlink(missing_ok=True)
    for name, data in companions(export):
        write_durably(folder / name, data, mode=0o644)


def _write_if_extending(export: Export, draft: Path, target: Path) -> None:
    differs = InvalidInput(
        f"{target} begins with other records than the database; pass --archive DIR, or export elsewhere"
        if export.archived
        else f"{target} holds records that this ledger does not; keep it, and export elsewhere"
    )
    with open(draft, "wb") as file, open(target if target.exists() else os.devnull, "rb") as earlier:
        for chunk in as_chunks(export):
            if not chunk.startswith(earlier.read(len(chunk))):
                raise differs
            file.write(chunk)
        if earlier.read(1):
            raise differs
        file.flush()
        os.fsync(file.fileno())


def as_chunks(export: Export) -> Iterator[bytes]:
    """The bytes of ledger.jsonl."""
    for lines in export.batches():
        yield b"\n".join([*lines, b""])


def companions(export: Export) -> Iterator[tuple[str, bytes]]:
    """The files of an export beside ledger.jsonl, by name."""
    if export.public is None or export.checkpoint is None:
        raise InvalidInput("an export needs a public key and a checkpoint")
    yield "ledger.pub", b64(export.public).encode()
    yield "ledger.checkpoint", export.checkpoint.encode()
    if export.archived:
        yield "ledger.archived", export.archived + b"\n"
    for name in sorted(export.policies):
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise InvalidInput(f"{name!r} is not the name of a policy snapshot")
        yield f"policies/{name}", export.policies[name]
