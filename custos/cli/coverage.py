"""`custos coverage`: show when a gate was watching, and which released calls have no outcome."""

import argparse
from datetime import UTC, date, datetime, time

from custos.cli.progress import progress_line
from custos.cli.verify import (
    add_common_arguments,
    add_ledger_argument,
    as_asked,
    conclude,
    trusted_key,
)
from custos.errors import InvalidInput
from custos.evidence import report
from custos.evidence.coverage import coverage, describe
from custos.evidence.exports import Export, open_export
from custos.evidence.verify import verify


def moment(text: str) -> datetime:
    try:
        parsed = datetime.now(UTC) if text == "now" else datetime.fromisoformat(text)
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 2027-01-31T09:00, or now") from None


def last_moment(text: str) -> datetime:
    """As `moment`, but a date alone takes in that whole day, as far as it has gone."""
    try:
        return min(datetime.combine(date.fromisoformat(text), time(23, 59, 59, 999_000), UTC), moment("now"))
    except ValueError:
        return moment(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_ledger_argument(parser)
    add_common_arguments(parser)
    parser.add_argument(
        "--since", type=moment, metavar="TIME", help="ISO 8601, in UTC unless it says otherwise"
    )
    parser.add_argument(
        "--until", type=last_moment, metavar="TIME", help="the same, or now (default: the last record)"
    )


def run(export: Export, options: argparse.Namespace) -> int:
    if options.since and options.until and options.since >= options.until:
        raise InvalidInput("--since must be earlier than --until")
    export = as_asked(export, options)
    with progress_line(passes=2) as progress:
        verified = verify(export, trusted_key=trusted_key(options), progress=progress)
        found = verified.ok and coverage(
            export, since=options.since, until=options.until, size=verified.records, progress=progress
        )
    if not found:
        return conclude(verified, report.describe, options)
    found.notes = verified.notes
    return conclude(found, describe, options)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="custos coverage", description="Show when a gate was watching. Exits 1 if at some time none was."
    )
    add_arguments(parser)
    options = parser.parse_args(argv)
    return run(open_export(options.ledger), options)
