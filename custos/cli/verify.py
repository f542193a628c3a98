"""`custos verify`: check a ledger's chain, signatures, checkpoint and policy snapshots."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from custos.cli.progress import progress_line
from custos.errors import InvalidInput
from custos.evidence.archives import with_archives, without_missing_files
from custos.evidence.checkpoints import parse_checkpoint, read_kept_checkpoint
from custos.evidence.exports import Export, open_export
from custos.evidence.report import describe
from custos.evidence.signing import BadEvidence, read_public_key
from custos.evidence.verify import verify


def add_ledger_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ledger",
        metavar="FILE",
        help="a ledger file or an export's folder (default: the one in CUSTOS_HOME)",
    )
    add_archive_argument(parser, "also read the archived records, from this folder")
    parser.add_argument(
        "--skip-missing",
        action="store_true",
        help="check a local ledger whose oldest files are gone",
    )


def add_archive_argument(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--archive", action="append", type=Path, metavar="DIR", help=f"{purpose}; it may be repeated"
    )


def as_asked(export: Export, options: argparse.Namespace) -> Export:
    """Returns the export, with the earlier records that `--archive` and `--skip-missing` ask for."""
    folders = getattr(options, "archive", None)
    if getattr(options, "skip_missing", False):
        if folders:
            raise InvalidInput("pass either --archive or --skip-missing")
        return without_missing_files(export)
    return with_archives(export, folders) if folders else export


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pub", metavar="FILE", help="your own copy of the ledger's public key")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_check_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser)
    parser.add_argument(
        "--since", metavar="CHECKPOINT", help="a checkpoint kept earlier, which it must extend"
    )
    parser.add_argument("--replay", action="store_true", help="check decisions, quorums and single runs too")
    parser.add_argument(
        "--every-signature", action="store_true", help="check each record's own signature too"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_ledger_argument(parser)
    add_check_arguments(parser)


def trusted_key(options: argparse.Namespace) -> bytes | None:
    return None if options.pub is None else read_public_key(options.pub)


def checks(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `verify` that the options ask for."""
    asked: dict[str, Any] = {"trusted_key": trusted_key(options), "every_signature": options.every_signature}
    asked["threads"] = os.cpu_count() or 1
    if options.since is not None:
        try:
            asked["since"] = read_kept_checkpoint(options.since)
        except BadEvidence as error:
            raise InvalidInput(str(error)) from None
    if options.replay:
        from custos.evidence.replay import Replay

        asked["replay"] = Replay()
    return asked


def stated_size(export: Export) -> int | None:
    """Returns the number of records that the checkpoint claims, to show progress against."""
    try:
        return parse_checkpoint(export.checkpoint or "").size
    except BadEvidence:
        return None


def conclude(result: Any, text: Callable[[Any], list[str]], options: argparse.Namespace) -> int:
    """Print a result that has `ok`, and give the exit code."""
    output = json.dumps(to_builtins(result), indent=2) if options.json else "\n".join(text(result))
    encoding = sys.stdout.encoding or "utf-8"
    print(output.encode(encoding, "backslashreplace").decode(encoding))
    return 0 if result.ok else 1


def run(
    export: Export, options: argparse.Namespace, pause: Callable[[], None] = lambda: None, **overrides: Any
) -> int:
    """`pause` is called between batches. `overrides` are keywords for `verify`, such as another `replay`."""
    export = as_asked(export, options)
    with progress_line(stated_size(export), passes=1 + bool(overrides.get("replay", options.replay))) as show:

        def progress(records: int) -> None:
            show(records)
            pause()

        report = verify(export, **{**checks(options), "progress": progress, **overrides})
    return conclude(report, describe, options)


def main(argv: list[str], prog: str = "custos verify") -> int:
    parser = argparse.ArgumentParser(prog=prog, description="Verify a ledger. Exits 1 if it fails.")
    add_arguments(parser)
    options = parser.parse_args(argv)
    return run(open_export(options.ledger), options)
