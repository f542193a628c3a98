"""The keys in CUSTOS_HOME/keys. None is ever lost by being overwritten."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from django.conf import settings

from custos.errors import CustosError
from custos.evidence.signing import Signer, fingerprint, unb64
from custos.home import write_durably
from custos_base import key_files, secret
from custos_base.key_services import KeyServiceError
from ledger.files import locked

LEDGER, TOKEN, SECRET = "ledger.key", "token.key", secret.FILE
#: Where the key waits that a rotation brings in.
NEXT = {LEDGER: "ledger.next.key", TOKEN: "token.next.key", SECRET: "secret.next.key"}

#: The keys that this process has found, by file and fingerprint.
_held: dict[tuple[Path, str], bytes] = {}


class WrongKey(CustosError):
    """A key file is missing, can't be unwrapped, or belongs to another installation."""


def advice(problem: object) -> str:
    """Return what a client is told of a key's problem. It names no path or address, as the problem may."""
    if key_files.CANNOT_UNWRAP not in str(problem):
        return "run custos doctor on it"
    if "Vault is sealed" in str(problem):
        return "Vault is sealed, so the key can't be unwrapped"
    return "the key can't be unwrapped, and custos doctor says why"


def path(name: str) -> Path:
    return settings.CUSTOS_HOME / "keys" / name


def retired_path(name: str, key: Signer | secret.Secrets) -> Path:
    return path(name).with_suffix(f".retired-{key.fingerprint.removeprefix('sha256:')[:16]}.key")


def read(name: str, *, create: bool = False) -> bytes:
    try:
        if create:
            key_files.draw(path(name))
        return key_files.read(path(name))
    except KeyServiceError as error:
        raise WrongKey(str(error)) from None


def load(name: str, *, create: bool = False) -> Signer:
    return Signer(read(name, create=create))


def publish(name: str, public_b64: str) -> None:
    """Put a public key beside the private ones, for people to hand out. Custos never relies on it."""
    with suppress(OSError):  # Keys may be mounted read-only.
        if not path(name).exists() or path(name).read_bytes() != public_b64.encode():
            write_durably(path(name), public_b64.encode(), mode=0o644)


def has_ledger_key() -> bool:
    return path(LEDGER).exists() or path(NEXT[LEDGER]).exists()


def ledger_signer(public_b64: str) -> Signer:
    """The private half of the key that the ledger's head names."""
    return find(LEDGER, fingerprint(unb64(public_b64)))


def find(name: str, wanted: str) -> Signer:
    return Signer(find_value(name, wanted))


def find_value(name: str, wanted: str) -> bytes:
    """The key with the fingerprint `wanted`. If it is still waiting as the next one, it takes over."""
    file = path(name)
    # A file that was wrapped since it was read needs no key service, which this process may not know of.
    if (file, wanted) not in _held or not _is_wrapped(file):
        _held[file, wanted] = _search(name, wanted)
    return _held[file, wanted]


def _is_wrapped(file: Path) -> bool:
    try:
        return key_files.is_wrapped(file.read_bytes())
    except OSError:
        return False


def _search(name: str, wanted: str) -> bytes:
    failure = None
    # The next key comes first: another process may rename it to the current one while we look.
    for place in (NEXT[name], name):
        try:
            value = read(place)
        except FileNotFoundError:
            continue
        except CustosError as error:
            failure = error
            continue
        if _as_key(name, value).fingerprint == wanted:
            if place != name:
                with suppress(OSError, CustosError):  # Keys may be mounted read-only. It works where it is.
                    _promote(name, value)
            return value
    if failure:
        raise failure
    state = "is not the key that this database names" if path(name).exists() else "is missing"
    raise WrongKey(
        f"{path(name)} {state}: put the key with the fingerprint {wanted} there, "
        "from another machine or a backup"
    )


def _as_key(name: str, value: bytes) -> Signer | secret.Secrets:
    return secret.Secrets(value) if name == SECRET else Signer(value)


def _promote(name: str, value: bytes) -> None:
    """Finish a rotation. The old key stays under another name, as an older backup may need it."""
    with locked("keys.lock"):
        if read(NEXT[name]) != value:
            return
        if path(name).exists():
            retired = retired_path(name, _as_key(name, read(name)))
            write_durably(retired, key_files.protected(path(name).read_bytes(), path(name)), replace=False)
        coming = path(NEXT[name])
        if (content := key_files.protected(coming.read_bytes(), coming)) != coming.read_bytes():
            write_durably(coming, content)
        coming.replace(path(name))


def private_files() -> list[Path]:
    return sorted(file for file in path("").glob("*.key") if not file.name.startswith("."))


def rewrite(content_for: Callable[[bytes], bytes]) -> list[str]:
    """Write each key in another form, and return the files' names. None changes unless all can be read."""
    with locked("keys.lock"):
        contents = {file: content_for(read(file.name)) for file in private_files()}
        for file, content in contents.items():
            write_durably(file, content)
        for draft in path("").glob(".*.key.*"):  # A crash may have left one.
            draft.unlink(missing_ok=True)
    return [file.name for file in contents]
