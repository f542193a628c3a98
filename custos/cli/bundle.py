"""`custos bundle`: write the ledger as one signed archive, here or from another machine."""

import time
from argparse import ArgumentParser
from itertools import count as count_up
from pathlib import Path

from custos.cli.admin import remark, remote_request, remote_stream
from custos.cli.export import SEALING_SECONDS, require_caught_up
from custos.cli.output import save
from custos.errors import CustosError, RequestFailed
from custos.evidence.report import count

DESCRIPTION = "Write the ledger, or a period of it, as one signed archive."
ASK_EVERY_SECONDS = 0.5
QUIET_TRIES = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT.tar.gz")
    parser.add_argument(
        "--since", default="", metavar="TIME", help="a date or a time, in UTC unless it says otherwise"
    )
    parser.add_argument("--until", default="", metavar="TIME", help="likewise; a date includes its whole day")


def summary(records: int, out: Path) -> str:
    return f"Bundled {count(records, 'record')} in {out}"


def main(argv: list[str]) -> int:
    parser = ArgumentParser("custos bundle", description=DESCRIPTION)
    add_arguments(parser)
    options = parser.parse_args(argv)
    asked = {"since": options.since, "until": options.until, "wait": SEALING_SECONDS}
    job = remote_request("POST", "ledger/bundles", **asked).json()
    for tries in count_up(1):
        try:
            with remote_stream("GET", f"ledger/bundles/{job['number']}") as answer:
                save(options.out, answer.iter_bytes())
            break
        except RequestFailed as error:
            if error.code != "not_ready":
                raise CustosError(str(error)) from None
            if tries == QUIET_TRIES:
                remark(f"custos: {error}")
            time.sleep(ASK_EVERY_SECONDS)
    print(summary(int(answer.headers["Custos-Records"]), options.out))
    require_caught_up(job["caught_up"])
    return 0
