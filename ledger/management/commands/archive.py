from argparse import ArgumentParser, ArgumentTypeError
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from django.core.management import CommandError
from django.utils import timezone

from custos.cli.admin import duration
from custos.cli.coverage import moment
from custos.cli.progress import progress_line
from custos.evidence.records import COMMAND_LINE
from custos.evidence.report import count
from custos_base.commands import ServerCommand
from ledger import archiving, sealing
from ledger.pacing import Pace


def time_or_age(text: str) -> datetime:
    try:
        return timezone.now() - timedelta(seconds=duration(text)) if text[-1:] in "smhd" else moment(text)
    except ArgumentTypeError:
        raise ArgumentTypeError(f"{text!r} is not a date, a time, or an age such as 90d") from None


class Command(ServerCommand):
    help = "Move old records out of the database, to signed files. In a cluster, run it on a worker."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", type=Path, metavar="DIR", help="where the archives are kept")
        parser.add_argument(
            "--before",
            type=time_or_age,
            required=True,
            metavar="TIME",
            help="a date or a time, in UTC unless it says otherwise, or an age such as 90d",
        )

    def run(self, **options: Any) -> None:
        sealing.seal_waiting()
        records, done, pace = 0, 0, Pace()
        with progress_line(what="records archived") as progress:

            def step(more: int) -> None:
                nonlocal done
                progress(done := done + more)
                pace.step()

            files = archiving.archive(options["folder"], options["before"], by=COMMAND_LINE, step=step)
            try:
                for file in files:
                    self.stdout.write(f"Wrote records {file.start} to {file.stop - 1} to {file.file}")
                    records += file.stop - file.start
            except OSError as error:
                raise CommandError(f"Nothing more was archived: {error}", returncode=2) from None
        if not records:
            self.stdout.write("No record in the database is that old.")
            return
        archiving.verify_if_overtaken()
        self.stdout.write(f"Archived {count(records, 'record')} in {options['folder']}.")
        self.stdout.write("Back up that folder: it is their only copy.")
