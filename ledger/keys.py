"""The signing keys in CUSTOS_HOME/keys. None is ever overwritten."""

from contextlib import suppress
from pathlib import Path

from django.conf import settings

from custos.errors import CustosError
from custos.evidence.signing import Signer, fingerprint, unb64
from custos.home import read_secret, write_durably
from ledger.files import locked

LEDGER, TOKEN, SECRET = "ledger.key", "token.key", "secret.key"
#: Where the key waits that a rotation brings in.
NEXT = {LEDGER: "ledger.next.key", TOKEN: "token.next.key"}


class WrongKey(CustosError):
    """A key file is missing, or belongs to another installation."""


def path(name: str) -> Path:
    return settings.CUSTOS_HOME / "keys" / name


def retired_path(name: str, signer: Signer) -> Path:
    return path(name).with_suffix(f".retired-{signer.fingerprint.removeprefix('sha256:')[:16]}.key")


def load(name: str, *, create: bool = False) -> Signer:
    return Signer(read_secret(path(name), create=create))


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
    """The key with the fingerprint `wanted`. If it is still waiting as the next one, it takes over."""
    # The next key comes first: another process may rename it to the current one while we look.
    for place in (NEXT[name], name):
        with suppress(FileNotFoundError):
            if (signer := load(place)).fingerprint == wanted:
                if place != name:
                    with suppress(OSError):  # Keys may be mounted read-only, and it works where it is.
                        _promote(name, signer)
                return signer
    state = "is not the key that this database names" if path(name).exists() else "is missing"
    raise WrongKey(
        f"{path(name)} {state}: put the key with the fingerprint {wanted} there, "
        "from another machine or a backup"
    )


def _promote(name: str, signer: Signer) -> None:
    """Finish a rotation. The old key stays under another name, as an older backup may need it."""
    with locked("keys.lock"):
        if load(NEXT[name]).public != signer.public:
            return
        if path(name).exists():
            write_durably(retired_path(name, load(name)), path(name).read_bytes(), replace=False)
        path(NEXT[name]).replace(path(name))
