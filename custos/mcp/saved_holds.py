"""Held calls on disk, so that a repeat picks up its card after a restart, or at another copy of a gateway."""

import hmac
import logging
import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from custos.gate import Result
from custos.home import write_durably
from custos.mcp.calls import McpCall

#: An approval at the last moment can still be claimed for some minutes.
_KEPT_PAST_DEADLINE_SECONDS = 3600
log = logging.getLogger("custos")


class SavedHolds:
    """A file for each held call, which holds its id and no arguments. `secret` keys the files' names."""

    def __init__(self, folder: Path, secret: bytes) -> None:
        self._folder, self._secret = folder, secret

    def of(self, server: str) -> "SavedHolds":
        """Return the part that holds one server's calls."""
        return SavedHolds(self._folder, hmac.digest(self._secret, server.encode(), "sha256"))

    def _path(self, call: McpCall) -> str:
        return f"{self._folder}/{hmac.digest(self._secret, repr(call.identity).encode(), 'sha256').hex()}"

    def get(self, call: McpCall) -> Result | None:
        if os.access(path := self._path(call), os.F_OK):
            with suppress(OSError, msgspec.DecodeError):
                held = msgspec.json.decode(Path(path).read_bytes(), type=Result)
                return msgspec.structs.replace(held, args=dict(call.args))
        return None

    def put(self, call: McpCall, held: Result) -> bool:
        """Save a held call. False if it could not be, and so lasts only as long as this process."""
        path = Path(self._path(call))
        try:
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            write_durably(
                path, msgspec.json.encode(msgspec.structs.replace(held, args={}, salt="", reason=""))
            )
            os.utime(path, (held.expires_at, held.expires_at))
        except OSError as problem:
            log.warning("a held call will not outlast a restart: %s: %s", self._folder, problem.strerror)
            return False
        return True

    def drop(self, call: McpCall) -> None:
        with suppress(OSError):
            os.unlink(self._path(call))


def prune(folder: Path) -> None:
    """Delete the files of calls whose cards have long expired."""
    for path in folder.glob("[0-9a-f]*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEPT_PAST_DEADLINE_SECONDS:
                path.unlink()
