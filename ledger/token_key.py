"""The key that signs tokens. The database names it, so a rotation reaches every process at once."""

from contextlib import suppress
from functools import lru_cache

from custos.errors import Conflict, CustosError, ServerBusy
from custos.evidence.records import admin_event
from custos.evidence.signing import Signer
from custos_base.db import query, write
from ledger import keys, recording
from ledger.files import locked
from ledger.models import Fingerprint


def signer() -> Signer:
    try:
        # Under `runserver` the ledger may not be founded yet. Founding then takes the key that is drawn here.
        return _remembered(_named() or keys.load(keys.TOKEN, create=True).fingerprint)
    except (CustosError, OSError) as error:
        raise ServerBusy(f"this server lacks the current token key: {keys.advice(error)}") from None


def check() -> Signer:
    """Read from its file, whatever this process remembers."""
    return _load(_named())


def rotate(*, by: str) -> tuple[Signer, Signer]:
    """Change over to `token.next.key`, which is drawn if it is absent. Returns the old key and the new."""
    old, coming = check(), keys.NEXT[keys.TOKEN]
    # The new key is on disk before the database names it. Whoever next finds it named makes it current.
    new = keys.load(coming, create=True)
    if new.public == old.public or keys.retired_path(keys.TOKEN, new).exists():
        raise Conflict(f"{keys.path(coming)} has signed tokens before: remove it to draw a new key")
    with write():
        if not Fingerprint.objects.filter(name=keys.TOKEN, value=old.fingerprint).update(
            value=new.fingerprint
        ):
            raise Conflict("another process has just rotated the key")
        detail = {"previous": old.public_b64, "pubkey": new.public_b64}
        recording.record(admin_event("token_key.rotate", by=by, subject=new.fingerprint, **detail))
    return old, check()


def _named() -> str:
    rows = query("SELECT value FROM ledger_fingerprint WHERE name = %s", [keys.TOKEN])
    return rows[0][0] if rows else ""


def _load(fingerprint: str) -> Signer:
    found = keys.find(keys.TOKEN, fingerprint)
    # From the file, under the lock: a process that is a rotation behind must not publish the old key.
    with suppress(OSError, keys.WrongKey), locked("keys.lock"):
        keys.publish("token.pub", keys.load(keys.TOKEN).public_b64)
    return found


_remembered = lru_cache(maxsize=1)(_load)
