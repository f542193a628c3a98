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
#: What is kept of a series. Every call reads the ones that vouch, so they must stay small.
SERIES_NOTES, SERIES_BYTES = 100, 2**20


class Notes:
    """One session's notes, a file each, since its hooks may run side by side."""

    def __init__(self, session: str) -> None:
        home = ensure_home()
        self._secret = read_secret(home / "hook.key", create=True)
        self._cipher = Aead(self._keyed("notes", 32))
        self._folder = home / "hooks" / self._keyed(f"session {session}").hex()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep the session's other hooks out of their own `alone` blocks."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(self._folder / "lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def put(self, kind: str, name: str, value: Any) -> None:
        self._write(self._path(kind, name), value)

    def take(self, kind: str, name: str) -> Any:
        """Read and remove a note. None if there is none."""
        value = self._read(path := self._path(kind, name))
        path.unlink(missing_ok=True)
        return value

    def append(self, kind: str, value: Any) -> None:
        self._write(self._folder / f"{kind}-{time.time_ns():020}-{os.getpid()}", value)

    def series(self, kind: str) -> Iterator[tuple[Path, Any]]:
        """The appended notes of a kind, oldest first. One that a crash has damaged reads as None."""
        for path in sorted(self._folder.glob(f"{kind}-*")):
            yield path, self._read(path)

    def trim(self, kind: str) -> None:
        """Keep the newest notes of a series that fit."""
        kept = size = 0
        for path in sorted(self._folder.glob(f"{kind}-*"), reverse=True):
            with suppress(FileNotFoundError):
                if kept < SERIES_NOTES and size + (length := path.stat().st_size) <= SERIES_BYTES:
                    kept, size = kept + 1, size + length
                else:
                    path.unlink()

    def forget_old_sessions(self) -> None:
        for folder in self._folder.parent.glob("*"):
            with suppress(FileNotFoundError):
                if folder != self._folder and folder.stat().st_mtime < time.time() - KEEP_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)

    def _keyed(self, text: str, size: int = 16) -> bytes:
        return hashlib.blake2b(text.encode(), key=self._secret, digest_size=size).digest()

    def _path(self, kind: str, name: str) -> Path:
        return self._folder / f"{kind}-{self._keyed(f'note {name}').hex()}"

    def _place(self, path: Path) -> bytes:
        """Bound into the note, so that it opens under no other name and in no other session."""
        return f"{self._folder.name}/{path.name}".encode()

    def _write(self, path: Path, value: Any) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = path.with_name(f".{os.getpid()}")
        draft.write_bytes(self._cipher.encrypt(msgspec.json.encode(value), self._place(path)))
        draft.replace(path)

    def _read(self, path: Path) -> Any:
        try:
            plain = self._cipher.decrypt(path.read_bytes(), self._place(path))
        except (FileNotFoundError, CryptoError, ValueError):
            return None
        return msgspec.json.decode(plain)
