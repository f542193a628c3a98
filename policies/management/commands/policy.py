"""`custos policy publish` and `list`. `lint` and `test` need no server, and are the library's."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from custos.evidence.records import COMMAND_LINE
from custos.policy import load_policy_file
from custos.text import one_line
from ledger.platform.commands import ServerCommand
from policies import actions, checks
from policies.models import StoredPolicy


class Command(ServerCommand):
    help = "Publish and list the server's policies."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        publish = verbs.add_parser("publish", help="make a file its policy's current version")
        publish.add_argument("file", type=Path)
        publish.add_argument("--note", default="", help="why, for the policy's history")
        verbs.add_parser("list", help="print each policy's id and current version")

    def run(self, **options: Any) -> None:
        if options["verb"] == "publish":
            self.publish(options["file"], options["note"])
        else:
            for stored in StoredPolicy.objects.order_by("name"):
                self.stdout.write(f"{stored.name}\t{stored.current_hash}")

    def publish(self, file: Path, note: str) -> None:
        policy = load_policy_file(file)
        version, changed = actions.publish_from_files(policy, by=COMMAND_LINE, note=note)
        for warning in checks.warnings(policy):
            self.stderr.write(f"warning: {one_line(warning)}")
        self.stdout.write(f"{'published' if changed else 'unchanged'} {version.policy.name} {version.hash}")
