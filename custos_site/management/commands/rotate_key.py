from typing import Any

from django.conf import settings
from django.core.management import CommandParser

from custos.evidence.records import COMMAND_LINE
from custos.evidence.report import count
from custos_base.commands import ServerCommand
from custos_site.operations import secret_rotation
from ledger import keys, sealing, secret_key, token_key


class Command(ServerCommand):
    help = (
        "Replace a key with keys/KEY.next.key, which is drawn if it is absent. The ledger's first public "
        "key still verifies everything; tools need the new token.pub; a new secret signs everybody out."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("key", nargs="?", choices=["ledger", "token", "secret"], default="ledger")

    def run(self, **options: Any) -> None:
        if options["key"] == "ledger":
            self._tell(keys.LEDGER, *sealing.rotate_key(by=COMMAND_LINE), holder="worker")
            return
        if options["key"] == "secret":
            self._rotate_secret()
            return
        old, new = token_key.rotate(by=COMMAND_LINE)
        self._tell(keys.TOKEN, old.fingerprint, new.fingerprint, holder="machine")
        self.stdout.write(f"Give each tool that checks tokens the new public key: {new.public_b64}")

    def _rotate_secret(self) -> None:
        if secret_key.is_unfinished() and not keys.path(keys.NEXT[keys.SECRET]).exists():
            self.stdout.write("Finishing the last rotation, which was interrupted. No new secret is drawn.")
        else:
            old, new = secret_rotation.rotate(by=COMMAND_LINE)
            self._tell(keys.SECRET, old.fingerprint, new.fingerprint, holder="machine")
        self.stdout.flush()
        renewed = count(secret_rotation.finish(by=COMMAND_LINE), "value")
        self.stdout.write(f"Re-encrypted {renewed}. The database holds none under an earlier secret.")

    def _tell(self, name: str, old: str, new: str, *, holder: str) -> None:
        self.stdout.write(f"Rotated {name}.\n  old  {old}\n  new  {new}")
        others = f", and copy it to each {holder} that lacks it" if settings.CUSTOS_CLUSTER else ""
        self.stdout.write(f"Back up {keys.path(name)}{others}.")
