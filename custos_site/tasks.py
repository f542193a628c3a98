"""The worker's share of operating an installation."""

from custos.evidence.sealing import CUSTOS
from custos_base import db
from custos_base.sweeps import sweep
from custos_site.operations import secret_rotation
from ledger import secret_key


@sweep(every=10)
def finish_rotating_the_secret() -> None:
    if secret_key.is_unfinished():
        secret_rotation.finish(by=CUSTOS)


@sweep(every=5)
def empty_idle_log() -> None:
    db.empty_log(idle_seconds=10)
