"""What one run of a hook leaves for the next. Every note is encrypted, and its file name says nothing."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from nacl.exceptions import CryptoError
from nacl.secret import Aead

from custos.home import ensure_home, read_secret

KEEP_SECONDS = 7 * 86400
#: What `trim` keeps of a series.
SERIES_NOTES, SERIES_BYTES = 100, 2**20


class Notes:
    """One session's notes, a file each, since its hooks may run side by side."""

    def __init__(self, session: str) -> None:
        home = ensure_home()
        self._secret = read_secret(home / "hook.key", create=True)
        self._cipher = Aead(self._keyed("notes", 32))
        self.folder = home / "hooks" / self._keyed(f"session {session}").hex()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep the session's other hooks out of their own `alone` blocks."""
        with open(self.folder / "lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def name(self, kind: str, subject: str) -> str:
        """Return a name for the notes about `subject` that does not give it away."""
        return f"{kind}-{self._keyed(f'note {subject}').hex()}"

    def put(self, name: str, value: Any) -> None:
        path, draft = self.folder / name, self.folder / f".{os.urandom(8).hex()}"
        draft.write_bytes(self._cipher.encrypt(msgspec.json.encode(value), _place(path)))
        draft.replace(path)

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def get(self, name: str) -> Any:
        """Return a note, or None if it is missing or a crash has damaged it."""
        return self._read(self.folder / name)

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def take(self, name: str) -> Any:
        """Read and remove a note. Of two hooks that try together, one gets None."""
        value = self.get(name)
        try:
            (self.folder / name).unlink()
        except FileNotFoundError:
            return None
        return value

    def append(self, series: str, value: Any) -> None:
        self.put(f"{series}-{time.time_ns():020}-{os.urandom(4).hex()}", value)

    def names(self, *series: str) -> list[str]:
        """Return the names of the notes in each series, oldest first."""
        starts = tuple(f"{each}-" for each in series)
        return sorted(name for name in os.listdir(self.folder) if name.startswith(starts))

    def pop(self, series: str) -> Any:
        """Take the newest note of a series, or return None."""
        return next(filter(None, map(self.take, reversed(self.names(series)))), None)

    def trim(self, series: str) -> None:
        """Keep the newest notes of a series that fit."""
        kept = size = 0
        for name in reversed(self.names(series)):
            with suppress(FileNotFoundError):
                length = os.stat(f"{self.folder}/{name}").st_size
                if kept < SERIES_NOTES and size + length <= SERIES_BYTES:
                    kept, size = kept + 1, size + length
                else:
                    self.remove(name)

    def of_other_sessions(self, name: str) -> list[Any]:
        """Return the note of this name from each other session that has one."""
        paths = (path for path in self.folder.parent.glob(f"*/{name}") if path.parent != self.folder)
        return list(filter(None, map(self._read, paths)))

    def forget_old_sessions(self) -> None:
        for folder in self.folder.parent.glob("*"):
            with suppress(FileNotFoundError):
                if folder != self.folder and folder.stat().st_mtime < time.time() - KEEP_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)

    def _keyed(self, text: str, size: int = 16) -> bytes:
        return hashlib.blake2b(text.encode(), key=self._secret, digest_size=size).digest()

    def _read(self, path: Path) -> Any:
        try:
            plain = self._cipher.decrypt(path.read_bytes(), _place(path))
        except (FileNotFoundError, CryptoError, ValueError):
            return None
        return msgspec.json.decode(plain)


def _place(path: Path) -> bytes:
    """This is bound into a note, so that it opens under no other name and in no other session."""
    return f"{path.parent.name}/{path.name}".encode()
