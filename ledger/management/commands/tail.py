from argparse import ArgumentParser, Namespace
from typing import Any

from custos.cli import tail
from ledger import feed, store
from ledger.management.base import ReadingCommand


class Command(ReadingCommand):
    help = tail.DESCRIPTION

    def add_arguments(self, parser: ArgumentParser) -> None:
        tail.add_arguments(parser)

    def read(self, **options: Any) -> int:
        def read(after: int, wait: int) -> bytes:
            return b"".join(feed.lines_after(after, limit=tail.LIMIT, wait=wait))

        return tail.follow(read, store.size, Namespace(**options))
