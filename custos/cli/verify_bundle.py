"""`custos verify-bundle`: check a bundle's manifest and the ledger in it."""

import argparse

from custos.cli.progress import progress_line
from custos.cli.verify import add_check_arguments, checks, conclude
from custos.evidence.bundles import verify_bundle
from custos.evidence.report import describe


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="custos verify-bundle", description="Verify a bundle. Exits 1 if it fails."
    )
    parser.add_argument("file", metavar="FILE", help="a tar.gz from `custos bundle`")
    add_check_arguments(parser)
    options = parser.parse_args(argv)
    with progress_line(passes=1 + options.replay) as progress:
        report = verify_bundle(options.file, **checks(options), progress=progress)
    return conclude(report, describe, options)
