"""`custos receipt`: write the evidence for one call, here or from another machine."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from custos.cli.admin import remote_request
from custos.cli.export import SEALING_SECONDS
from custos.cli.output import save
from custos.cli.verify import add_archive_argument
from custos.errors import InvalidInput

DESCRIPTION = "Write the evidence for one call. It holds the call's salt, and nothing of other calls."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("call", metavar="CALL_ID")
    parser.add_argument("out", nargs="?", type=Path, metavar="OUT.json", help="default: standard output")
    parser.add_argument("--agent", default="", help="needed only if several agents have used this id")
    add_archive_argument(parser, "where the archives are, if they have been moved")


def main(argv: list[str]) -> int:
    parser = ArgumentParser("custos receipt", description=DESCRIPTION)
    add_arguments(parser)
    options = parser.parse_args(argv)
    if options.archive:
        raise InvalidInput("--archive needs the ledger's key: run this on the server, without CUSTOS_TOKEN")
    query = {"call": options.call, "agent": options.agent, "wait": SEALING_SECONDS}
    receipt = remote_request("GET", "ledger/receipt", **query).content
    if options.out:
        save(options.out, [receipt])
    else:
        sys.stdout.buffer.write(receipt)
    return 0
