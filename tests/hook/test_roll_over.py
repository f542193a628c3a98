"""A hook's ledger rolls over beneath its resident helper."""

import json

from custos.evidence.exports import open_export
from custos.evidence.local_ledger import FileLedger
from tests.evidence.samples import check
from tests.gate.notes import event
from tests.hook.test_helper import started
from tests.support.instance import eventually


def test_the_helper_rolls_over_at_the_size_that_is_set_and_still_records_the_outcome(hook):
    path = hook.setup.folder / "client-home/ledger.jsonl"
    with FileLedger(path) as ledger:
        ledger.append([event("note", padding="x" * 2**20)])
    hook.setup.env["CUSTOS_ROLL_OVER_MB"] = "1"
    started(hook)
    call = {"tool_name": "Read", "tool_input": {}, "tool_use_id": "one"}
    assert hook.run(hook.event("PreToolUse", **call)).returncode == 0
    eventually(lambda: path.stat().st_size < 2**20)
    assert hook.run(hook.event("PostToolUse", **call, tool_response="text")).returncode == 0
    kinds = [json.loads(line).get("type") for lines in open_export(path).batches() for line in lines]
    assert kinds == ["admin", "note", None, "admin", "outcome"] and check(path).ok
