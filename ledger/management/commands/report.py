from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from custos.errors import InvalidInput
from ledger import archives, filters
from ledger.management.base import ReadingCommand
from ledger.reports import FORMATS
from ledger.search import VIEWS, Search


class Command(ReadingCommand):
    help = "Write the calls or records of a period or filter as HTML, JSON or CSV. Filters match exactly."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("out", nargs="?", type=Path, metavar="OUT", help="default: standard output")
        parser.add_argument("--format", choices=FORMATS, help="default: OUT's extension, or else json")
        parser.add_argument(
            "--view", choices=VIEWS, help="default: records in JSON or with --type, else calls"
        )
        for name in filters.LABELS:
            flag = "--" + name.removesuffix("_id")
            parser.add_argument(
                flag, dest=name, choices=filters.CHOICES.get(name), help=filters.TIME_HELP.get(name)
            )

    def read(self, **options: Any) -> None:
        out: Path | None = options["out"]
        name = options["format"] or (out.suffix[1:].lower() if out else "json")
        if name not in FORMATS:
            raise InvalidInput(f"end {out} in .html, .json or .csv, or pass --format")
        search = Search.parse(options, view=FORMATS[name].default_view)
        self.deliver(out, FORMATS[name].write(search))
        if search.start:
            self.stderr.write(f"{archives.notice()} This report leaves them out.")
