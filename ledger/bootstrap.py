"""First use makes the keys and record 0. Every later start checks that it holds the same keys."""

from custos.evidence import sealing
from custos.evidence.signing import BadEvidence
from custos_base import secret
from custos_base.db import write
from ledger import chain, index, keys, secret_key, token_key
from ledger.models import Fingerprint, Head, LedgerKey


def create_or_check() -> None:
    """Begins the ledger, or checks its keys. `backup` and `doctor` call it before any migration."""
    current = head()
    secret_key.check()
    token_key.check()
    for first in LedgerKey.objects.filter(seq=0):
        keys.publish("ledger.pub", first.public)
    if keys.has_ledger_key():
        keys.ledger_signer(current.public)


def prepare_ledger(**_: object) -> None:
    """Runs at each start, once the tables are migrated."""
    create_or_check()
    index.catch_up(head().size)


def require_ledger_key() -> None:
    """For a process that is there to seal. Others, such as a cluster's web hosts, may lack this key."""
    keys.ledger_signer(head().public)


def head() -> Head:
    """The end of the ledger, which is created if there is none."""
    try:
        return Head.objects.get()
    except Head.DoesNotExist:
        return _create()


def _create() -> Head:
    if LedgerKey.objects.exists() and not Head.objects.exists():
        raise BadEvidence("the ledger's head was removed from the database: restore a backup")
    signer = keys.load(keys.LEDGER, create=True)
    prints = {
        keys.SECRET: secret.in_file().fingerprint,
        keys.TOKEN: keys.load(keys.TOKEN, create=True).fingerprint,
    }
    with write():
        if not Head.objects.exists():
            Fingerprint.objects.bulk_create(Fingerprint(name, value) for name, value in prints.items())
            chain.begin(sealing.seal([sealing.genesis(signer)], sealing.Head(), signer), signer)
    return Head.objects.get()
