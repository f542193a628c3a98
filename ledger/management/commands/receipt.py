from argparse import ArgumentParser
from collections.abc import Collection
from pathlib import Path
from typing import Any

from custos.cli.verify import add_archive_argument, progress_line
from custos.errors import InvalidInput, NotFound
from ledger import archived_calls, archives, filters, queries, receipts, store
from ledger.management.base import ReadingCommand


class Command(ReadingCommand):
    help = "Write the evidence for one call. It holds the call's salt, and nothing of other calls."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("call", metavar="CALL_ID")
        parser.add_argument("out", nargs="?", type=Path, metavar="OUT.json", help="default: standard output")
        parser.add_argument("--agent", help="needed only if several agents have used this id")
        add_archive_argument(parser, "where the archives are, if they have been moved")

    def read(self, **options: Any) -> None:
        call, folders, archived = options["call"], options["archive"] or [], archives.size()
        wanted = filters.parse({"call_id": call, "agent": options["agent"]}) | {"call_id": call}
        decisions = queries.records(store.size(), **wanted, type="decision").filter(seq__gte=archived)
        if agents := {row.agent or "" for row in decisions}:
            self.deliver(options["out"], [receipts.as_file(_only(agents), call, to_the_end=True)])
            return
        with progress_line(archived) as progress:
            found = archived_calls.decisions(call, folders, progress)
        if not (agents := {agent for agent in found if wanted.get("agent", agent) == agent}):
            advice = " in the database or in the archives found; if they were moved, pass --archive"
            raise NotFound(f"the ledger has no call {call!r}{advice if archived else ''}")
        self.deliver(options["out"], [receipts.of_archived(found[_only(agents)], folders)])


def _only(agents: Collection[str]) -> str:
    if len(agents) > 1:
        raise InvalidInput(f"several agents have used this id; pass --agent: {', '.join(sorted(agents))}")
    return next(iter(agents))
