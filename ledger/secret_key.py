"""Which secret is the installation's. The database keeps the earlier ones, encrypted under the current."""

from base64 import b64decode, b64encode

from custos.errors import Conflict, CustosError
from custos.evidence.records import admin_event
from custos_base import encryption, secret
from custos_base.db import query
from custos_base.secret import Secrets
from ledger import keys, recording
from ledger.models import Fingerprint

#: Rows of `Fingerprint`: the earlier secrets, and a mark that stands until nothing is encrypted under those.
EARLIER, UNFINISHED = "secret.earlier", "secret.rotating"
_SECRET_BYTES = 32


def named(known: Secrets | None) -> Secrets:
    try:
        return _read(known)
    except (CustosError, OSError) as error:
        raise secret.Lacking(f"this server lacks the current secret: {keys.advice(error)}") from None


def check() -> Secrets:
    """Read from its file, whatever this process remembers."""
    if not Fingerprint.objects.filter(name=keys.SECRET).exists():
        raise keys.WrongKey("the database does not name its secret: restore a backup")
    return secret.remember(_read(None))


def _read(known: Secrets | None) -> Secrets:
    rows = dict(
        query("SELECT name, value FROM ledger_fingerprint WHERE name IN (%s, %s)", [keys.SECRET, EARLIER])
    )
    if keys.SECRET not in rows:
        return secret.in_file()  # The ledger is not founded yet.
    # What was read from the file alone has the right fingerprint, but lacks the earlier secrets.
    if known and known.fingerprint == rows[keys.SECRET] and bool(known.version) == (EARLIER in rows):
        return known
    current = Secrets(keys.find_value(keys.SECRET, rows[keys.SECRET]))
    if EARLIER not in rows:
        return current
    try:
        joined = encryption.decrypt_with(current.subkey(EARLIER), b64decode(rows[EARLIER]), EARLIER)
    except (encryption.Damaged, ValueError):
        raise CustosError("the database's copy of the earlier secrets is damaged: restore a backup") from None
    earlier = (joined[start : start + _SECRET_BYTES] for start in range(0, len(joined), _SECRET_BYTES))
    return Secrets(*earlier, *current.values)


def with_next(old: Secrets) -> Secrets:
    """Return the secrets with `secret.next.key` added, which is drawn if it is absent."""
    coming = keys.NEXT[keys.SECRET]
    # The new key is on disk before the database names it. Whoever next finds it named makes it current.
    if (value := keys.read(coming, create=True)) in old.values:
        raise Conflict(f"{keys.path(coming)} has been the secret before: remove it to draw a new one")
    return Secrets(*old.values, value)


def name(old: Secrets, new: Secrets, *, by: str) -> None:
    """Make the database name the new secret, in the caller's transaction."""
    rows = Fingerprint.objects
    if not rows.filter(name=keys.SECRET, value=old.fingerprint).update(value=new.fingerprint):
        raise Conflict("another process has just rotated the secret")
    earlier = encryption.encrypt_with(new.subkey(EARLIER), b"".join(old.values), EARLIER)
    rows.update_or_create(name=EARLIER, defaults={"value": b64encode(earlier).decode()})
    rows.update_or_create(name=UNFINISHED, defaults={"value": new.fingerprint})
    detail = {"previous": old.fingerprint, "version": new.version}
    recording.record(admin_event("secret.rotate", by=by, subject=new.fingerprint, **detail))


def is_unfinished() -> bool:
    """Whether the database may still hold something that an earlier secret decrypts."""
    return Fingerprint.objects.filter(name=UNFINISHED).exists()


def finish(secrets: Secrets, *, by: str) -> None:
    """Record that all is encrypted under these secrets' newest, in the caller's transaction."""
    if Fingerprint.objects.filter(name=UNFINISHED, value=secrets.fingerprint).delete()[0]:
        event = admin_event("secret.reencrypt", by=by, subject=secrets.fingerprint, version=secrets.version)
        recording.record(event)
