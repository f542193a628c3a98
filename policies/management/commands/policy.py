"""`custos policy publish`, `list` and `replay`. `lint` and `test` need no server, and are the library's."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from accounts.management.local_api import local_api
from custos.cli import stored_policies
from custos.text import one_line
from ledger.management.base import ReadingCommand
from policies import exact_replay


class Command(ReadingCommand):
    help = "Publish, list and replay the server's policies."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        stored_policies.add_verbs(verbs)
        again = verbs.add_parser("replay", help="decide the calls in a policy's input log again")
        again.add_argument("id")

    def run(self, **options: Any) -> None:
        if options["verb"] == "replay":
            super().run(**options)
        else:
            options["act"](local_api, **options)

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
