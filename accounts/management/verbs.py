"""What `custos user` and `custos agent` share."""

import json
import re
import unicodedata
from argparse import ArgumentTypeError
from datetime import timedelta
from typing import Any

from custos.text import one_line
from custos_base.commands import ServerCommand

UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def duration(text: str) -> timedelta:
    if text == "0":
        return timedelta(0)
    if not (found := re.fullmatch(r"([0-9]{1,5})([smhd])", text)):
        raise ArgumentTypeError("expected up to five digits and s, m, h or d, such as 12h")
    return timedelta(**{UNITS[found[2]]: int(found[1])})


class VerbCommand(ServerCommand):
    """Runs the method `do_VERB`. Stdout gets only the result; remarks go to stderr."""

    def run(self, **options: Any) -> None:
        getattr(self, f"do_{options['verb']}")(**options)

    def remark(self, text: str) -> None:
        self.stderr.write(one_line(text), style_func=str)

    def table(self, rows: list[dict[str, Any]], *, as_json: bool, empty: str) -> None:
        if as_json:
            self.stdout.write(json.dumps(rows, indent=2))
            return
        if not rows:
            self.remark(empty)
            return
        lines = [[name.upper() for name in rows[0]], *([_cell(v) for v in row.values()] for row in rows)]
        widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            cells = (cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True))
            self.stdout.write("  ".join(cells).rstrip())


def _cell(value: Any) -> str:
    return one_line(", ".join(map(str, value)) if isinstance(value, list) else value or "") or "-"


def _width(text: str) -> int:
    """Columns in a terminal, where East Asian characters take two and combining marks none."""
    shown = (char for char in text if unicodedata.category(char) != "Mn")
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in shown)
