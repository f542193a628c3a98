from typing import Any

from django.core.management import CommandParser

from custos.errors import InvalidInput
from custos.evidence.records import COMMAND_LINE, admin_event
from custos.evidence.report import count
from custos_base import key_files, key_services
from custos_base.commands import ServerCommand
from custos_base.db import write
from ledger import keys
from ledger.recording import record


class Command(ServerCommand):
    help = "Wrap this machine's key files with Vault, unwrap them, or draw the key for a coming rotation."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        verbs.add_parser("wrap", help=f"wrap each with the newest version of {key_services.VAULT_KEY}")
        verbs.add_parser("unwrap", help="write each as a plain key")
        draw = verbs.add_parser("draw", help="write keys/KEY.next.key, to copy to the other machines")
        draw.add_argument("key", choices=["ledger", "token", "secret"])

    def run(self, **options: Any) -> None:
        if options["verb"] == "draw":
            keys.read(name := keys.NEXT[f"{options['key']}.key"], create=True)
            self.stdout.write(f"Copy {keys.path(name)} to each machine, then run:")
            self.stdout.write(f"  custos rotate-key {options['key']}")
        elif options["verb"] == "unwrap":
            self._record("keys.unwrap", names := keys.rewrite(key_files.plain))
            self.stdout.write(f"Unwrapped {count(len(names), 'key file')}. Unset {key_services.VAULT_KEY}.")
        elif service := key_services.configured():
            self._record("keys.wrap", names := keys.rewrite(key_files.content_for))
            self.stdout.write(f"Wrapped {count(len(names), 'key file')} with {service.name}.")
            self.stdout.write("Running processes go on. Each needs Vault's variables at its next start.")
            self.stdout.write(
                "Earlier backups and copies are unchanged. If they hold plain keys, rotate those."
            )
        else:
            raise InvalidInput(f"set {key_services.VAULT_KEY}, VAULT_ADDR and a token for Vault")

    def _record(self, action: str, names: list[str]) -> None:
        with write():
            record(admin_event(action, by=COMMAND_LINE, subject="keys", files=names))
