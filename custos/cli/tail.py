"""`custos tail`: print the ledger's records as they are sealed, here or from another machine."""

import argparse
import sys
import time
from collections.abc import Callable

from custos.cli.admin import remark, remote_request
from custos.errors import Unavailable

DESCRIPTION = "Print the last records of the ledger as JSON lines, then each new one as it is sealed."
LIMIT = 10_000
WAIT_SECONDS = 25
RETRY_SECONDS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    start = parser.add_mutually_exclusive_group()
    start.add_argument("-n", "--lines", type=int, default=10, help="how many of the last (default: 10)")
    start.add_argument("--after", type=int, metavar="SEQ", help="begin after this record; -1 is the start")
    parser.add_argument("--no-follow", action="store_true", help="stop at the end of the ledger")


def follow(read: Callable[[int, int], bytes], size: Callable[[], int], options: argparse.Namespace) -> int:
    """Prints what `read(after, wait)` gives. Once it has had an answer, it outlasts any outage."""
    after = max(size() - max(options.lines, 0) - 1 if options.after is None else options.after, -1)
    answered = False
    while True:
        try:
            lines = read(after, WAIT_SECONDS if answered and not options.no_follow else 0)
        except Unavailable as error:
            if options.no_follow or not answered:
                raise
            remark(f"custos: {error}; trying again after record {after}")
            time.sleep(RETRY_SECONDS)
            continue
        if options.no_follow and not lines:
            return 0
        sys.stdout.buffer.write(lines)
        sys.stdout.flush()
        after, answered = after + lines.count(b"\n"), True


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="custos tail", description=DESCRIPTION)
    add_arguments(parser)

    def read(after: int, wait: int) -> bytes:
        return remote_request("GET", "ledger", after=after, limit=LIMIT, wait=wait).content

    def size() -> int:
        return int(remote_request("GET", "ledger", limit=0).headers["Custos-Ledger-Size"])

    return follow(read, size, parser.parse_args(argv))
