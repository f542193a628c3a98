from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from custos.errors import InvalidInput, NotFound
from ledger import filters, queries, receipts, store
from ledger.management.base import ReadingCommand


class Command(ReadingCommand):
    help = "Write the evidence for one call. It holds the call's salt, and nothing of other calls."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("call", metavar="CALL_ID")
        parser.add_argument("out", nargs="?", type=Path, metavar="OUT.json", help="default: standard output")
        parser.add_argument("--agent", help="needed only if several agents have used this id")

    def read(self, **options: Any) -> None:
        call = options["call"]
        wanted = filters.parse({"call_id": call, "agent": options["agent"]}) | {"call_id": call}
        agents = {row.agent or "" for row in queries.records(store.size(), **wanted, type="decision")}
        if not agents:
            raise NotFound(f"the ledger has no call {call!r}")
        if len(agents) > 1:
            raise InvalidInput(f"several agents have used this id; pass --agent: {', '.join(sorted(agents))}")
        self.deliver(options["out"], [receipts.as_file(agents.pop(), call, to_the_end=True)])
