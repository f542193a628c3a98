from typing import Any

from django.conf import settings
from django.core.management import CommandParser

from custos.evidence.records import COMMAND_LINE
from custos_base.commands import ServerCommand
from ledger import keys, sealing, token_key


class Command(ServerCommand):
    help = (
        "Replace a signing key with keys/ledger.next.key or keys/token.next.key, which is drawn if it is "
        "absent. The ledger's first public key still verifies everything; tools need the new token.pub."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("key", nargs="?", choices=["ledger", "token"], default="ledger")

    def run(self, **options: Any) -> None:
        if options["key"] == "ledger":
            self._tell(keys.LEDGER, *sealing.rotate_key(by=COMMAND_LINE), holder="worker")
            return
        old, new = token_key.rotate(by=COMMAND_LINE)
        self._tell(keys.TOKEN, old.fingerprint, new.fingerprint, holder="machine")
        self.stdout.write(f"Give each tool that checks tokens the new public key: {new.public_b64}")

    def _tell(self, name: str, old: str, new: str, *, holder: str) -> None:
        self.stdout.write(f"Rotated {name}.\n  old  {old}\n  new  {new}")
        others = f", and copy it to each {holder} that lacks it" if settings.CUSTOS_CLUSTER else ""
        self.stdout.write(f"Back up {keys.path(name)}{others}.")
