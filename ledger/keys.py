"""The signing keys in CUSTOS_HOME/keys. None is ever overwritten."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from django.conf import settings

from custos.errors import CustosError
from custos.evidence.signing import Signer, fingerprint, unb64
from custos.home import read_secret, write_durably
from ledger.files import locked

LEDGER, NEXT, TOKEN, SECRET = "ledger.key", "ledger.next.key", "token.key", "secret.key"


class WrongKey(CustosError):
    """A key file is missing, or belongs to another installation."""


def path(name: str) -> Path:
    return settings.CUSTOS_HOME / "keys" / name


def load(name: str, *, create: bool = False) -> Signer:
    return Signer(read_secret(path(name), create=create))


@cache
def token_signer() -> Signer:
    """Starting a process has checked it against the database."""
    return load(TOKEN, create=True)


def publish(name: str, public_b64: str) -> None:
    """Put a public key beside the private ones, for people to hand out. Custos never reads it back."""
    if not path(name).exists():
        with suppress(OSError):  # Keys may be mounted read-only.
            write_durably(path(name), public_b64.encode(), replace=False, mode=0o644)


def has_ledger_key() -> bool:
    return path(LEDGER).exists() or path(NEXT).exists()


def ledger_signer(public_b64: str) -> Signer:
    """The private half of the key that the ledger's head names."""
    # The next key comes first: another process may rename it to the current one while we look.
    for name in (NEXT, LEDGER):
        with suppress(FileNotFoundError):
            if (signer := load(name)).public_b64 == public_b64:
                if name == NEXT:
                    with suppress(OSError):  # Keys may be mounted read-only, and it works where it is.
                        _promote_next(signer)
                return signer
    state = "is not this ledger's key" if path(LEDGER).exists() else "is missing"
    raise WrongKey(
        f"{path(LEDGER)} {state}: put the key with the fingerprint {fingerprint(unb64(public_b64))} there, "
        "from another worker or a backup"
    )


def _promote_next(signer: Signer) -> None:
    """Finish a rotation. The old key stays under another name, as an older backup may need it."""
    with locked("keys.lock"):
        if load(NEXT).public != signer.public:
            return
        if path(LEDGER).exists():
            retired = f"ledger.retired-{load(LEDGER).fingerprint.removeprefix('sha256:')[:16]}.key"
            write_durably(path(retired), path(LEDGER).read_bytes(), replace=False)
        path(NEXT).replace(path(LEDGER))
