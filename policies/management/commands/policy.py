"""`custos policy publish`, `list` and `replay`. `lint` and `test` need no server, and are the library's."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from custos.evidence.records import COMMAND_LINE
from custos.policy import load_policy_file
from custos.text import one_line
from ledger.management.base import ReadingCommand
from policies import actions, checks, exact_replay
from policies.importers import ImportGraph
from policies.models import StoredPolicy


class Command(ReadingCommand):
    help = "Publish, list and replay the server's policies."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        publish = verbs.add_parser("publish", help="make a file its policy's current version")
        publish.add_argument("file", type=Path)
        publish.add_argument("--note", default="", help="why, for the policy's history")
        publish.add_argument(
            "--with-importers", action="store_true", help="also republish the policies that import it"
        )
        verbs.add_parser("list", help="print each policy's id and current version")
        again = verbs.add_parser("replay", help="decide the calls in a policy's input log again")
        again.add_argument("id")

    def run(self, **options: Any) -> None:
        if options["verb"] == "publish":
            self.publish(options["file"], options["note"], options["with_importers"])
        elif options["verb"] == "replay":
            super().run(**options)
        else:
            outdated = ImportGraph().outdated
            for stored in StoredPolicy.objects.order_by("name"):
                self.stdout.write(f"{stored.name}\t{stored.current_hash}")
                for name in outdated.get(stored.name, ()):
                    self.stderr.write(f"warning: {stored.name} imports an older version of {name}")

    def publish(self, file: Path, note: str, with_importers: bool) -> None:
        policy = load_policy_file(file)
        version, changed = actions.publish_from_files(
            policy, by=COMMAND_LINE, note=note, with_importers=with_importers
        )
        for warning in checks.warnings(policy):
            self.stderr.write(f"warning: {one_line(warning)}")
        for name in ImportGraph().left_behind(policy.id):
            self.stderr.write(f"warning: {name} still imports an older version; add --with-importers")
        self.stdout.write(f"{'published' if changed else 'unchanged'} {version.policy.name} {version.hash}")

    def read(self, **options: Any) -> int:
        found = exact_replay.run(options["id"])
        if not found.decisions:
            raise CommandError("this policy's input log holds no calls, so nothing was replayed")
        for problem in found.problems:
            self.stdout.write(one_line(problem.message))
        for why, count in found.unjudged.items():
            self.stdout.write(f"{count} not judged: {one_line(why)}")
        self.stdout.write(
            f"{found.exact} of {found.decisions} decisions reproduced, {found.problem_count} wrong"
        )
        return 1 if found.problem_count else 0
