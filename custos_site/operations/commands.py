"""`backup`, `restore` and `doctor`. Unlike other server commands, they must not set an installation up."""

import signal
import sqlite3
import sys
from importlib import import_module

from django.db import Error as DatabaseError


def run(command: str, argv: list[str]) -> int:
    for ending in signal.SIGTERM, signal.SIGHUP:  # Unwind, so that no half-made copy stays on disk.
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        return import_module(f"custos_site.operations.{command}").main(argv)
    except (DatabaseError, sqlite3.Error) as error:
        print(f"custos: the database is not usable: {error}", file=sys.stderr)
        return 1
