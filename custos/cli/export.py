"""`custos export`: write the ledger to a folder, here or from another machine."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from msgspec import Struct, convert

from custos.cli.admin import remote_api, remote_request
from custos.cli.progress import progress_line
from custos.cli.tail import LIMIT
from custos.cli.verify import add_archive_argument, as_asked
from custos.errors import CustosError, Unavailable
from custos.evidence.exports import Export, write_export
from custos.evidence.report import count

DESCRIPTION = "Write the ledger to a folder: ledger.jsonl, ledger.pub, ledger.checkpoint and policies/."
#: How long a server may take to seal what was recorded before it was asked.
SEALING_SECONDS = 15


class ExportParts(Struct):
    """What an export holds besides its lines, which are those from `start` up to `size`."""

    start: int
    size: int
    checkpoint: str
    public: bytes
    policies: dict[str, bytes]
    archived: bytes | None
    caught_up: bool
    #: Always empty. Earlier versions of `custos export` refuse an answer without it.
    page_hashes: bytes = b""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a new folder, or an earlier export to update")
    add_archive_argument(parser, "include the archived records, from this folder")


def write(export: Export, start: int, size: int, options: Namespace) -> str:
    """Write an export whose own lines begin at `start`, and return what to tell the user."""
    write_export(export := as_asked(export, options), options.folder)
    if not export.archived:
        return f"Exported {count(size, 'record')} to {options.folder}"
    return (
        f"Exported {count(size - start, 'record')} to {options.folder}\n"
        f"The first {start:,} are archived. To include them, pass --archive DIR."
    )


def require_caught_up(caught_up: bool) -> None:
    if not caught_up:
        raise CustosError("this covers only what was already sealed: check that the server's worker runs")


def main(argv: list[str]) -> int:
    parser = ArgumentParser("custos export", description=DESCRIPTION)
    add_arguments(parser)
    options = parser.parse_args(argv)
    parts = convert(remote_api("GET", "ledger/export", wait=SEALING_SECONDS), ExportParts)

    def batches() -> Iterator[list[bytes]]:
        seq = parts.start
        while seq < parts.size:
            answer = remote_request("GET", "ledger", after=seq - 1, limit=min(LIMIT, parts.size - seq))
            if not (lines := answer.content.split(b"\n")[:-1]):
                raise Unavailable(f"the server's ledger no longer has record {seq}")
            yield lines
            progress(seq := seq + len(lines))

    export = Export(batches, parts.checkpoint, parts.public, parts.policies, archived=parts.archived)
    with progress_line(parts.size) as progress:
        summary = write(export, parts.start, parts.size, options)
    print(summary)
    require_caught_up(parts.caught_up)
    return 0
