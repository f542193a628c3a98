"""CUSTOS_HOME, and the private files in it."""

import base64
import os
from collections.abc import Mapping
from pathlib import Path

from custos.errors import InvalidInput

#: Where a client's state is kept: outside the project that the agent can edit.
CLIENT_HOME = "~/.custos-client"


def home_path() -> Path:
    """Where state lives. Nothing is created."""
    return Path(os.environ.get("CUSTOS_HOME") or ".custos").expanduser().absolute()


def client_home(env: Mapping[str, str]) -> Path:
    """Return CUSTOS_HOME if it is set, and else the per-user folder."""
    return Path(env.get("CUSTOS_HOME") or CLIENT_HOME).expanduser().absolute()


def has_server_state() -> bool:
    return (home_path() / "keys" / "secret.key").exists()


def ensure_home() -> Path:
    """Where state lives, created on first use: private, and ignored by git."""
    home = home_path()
    if not (home / ".gitignore").exists():
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.chmod(0o700)
        (home / ".gitignore").write_text("*\n")
    return home


def write_durably(path: Path, data: bytes, *, replace: bool = True, mode: int = 0o600) -> None:
    """Write a whole file or nothing. Without `replace`, a file that is already there stays."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(draft, path)
    except FileExistsError:
        return
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


def sync(path: Path) -> None:
    """Put a file, or a folder's list of names, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_secret(path: Path, *, create: bool = False) -> bytes:
    """The 32 bytes in a key file. With `create`, a missing one is drawn; racing processes agree on it."""
    if create and not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_durably(path, base64.b64encode(os.urandom(32)) + b"\n", replace=False)
    return parse_secret(path.read_bytes(), path)


def parse_secret(content: bytes, path: Path) -> bytes:
    try:
        secret = base64.b64decode(content.strip(), validate=True)
    except ValueError:
        secret = b""
    if len(secret) != 32:
        raise InvalidInput(f"{path} is not a Custos key: expected 32 bytes in base64")
    return secret
