from typing import Any

from django.conf import settings

from custos.evidence.records import COMMAND_LINE
from ledger import keys
from ledger.platform.commands import ServerCommand
from ledger.sealing import rotate_key


class Command(ServerCommand):
    help = (
        "Replace the ledger's signing key with keys/ledger.next.key, which is drawn if it is absent. "
        "The first public key still verifies everything."
    )

    def run(self, **options: Any) -> None:
        old, new = rotate_key(by=COMMAND_LINE)
        self.stdout.write(f"Rotated the ledger's key.\n  old  {old}\n  new  {new}")
        others = ", and copy it to each worker that lacks it" if settings.CUSTOS_CLUSTER else ""
        self.stdout.write(f"Back up {keys.path(keys.LEDGER)}{others}.")
