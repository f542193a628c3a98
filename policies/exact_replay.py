"""Exact replay: the auditor's replay, given the arguments that the input log holds."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from django.db.models import Min

from custos.call import Call
from custos.evidence.exports import Export
from custos.evidence.replay import LISTED, Replay
from custos.evidence.report import Problem, Replayed
from custos.protocol.canonical import canonical, salted
from custos_base import encryption
from ledger import queries
from ledger.snapshot import StoredPolicies
from policies import inputs, recorded_calls, store


def candidates(name: str) -> list[int]:
    """The policy's decisions since its oldest kept input, oldest first."""
    oldest = inputs.retained(store.named(name).name).aggregate(at=Min("at"))["at"]
    if oldest is None:
        return []
    return list(
        recorded_calls.newest(name, datetime.fromtimestamp(oldest - inputs.SAME_MOMENT_SECONDS, UTC))
    )[::-1]


def run(name: str, step: Callable[[int, int], None] = lambda done, total: None) -> Replayed:
    """Decide each kept call of a policy again, under the version that its record names."""
    seqs = candidates(name)
    current: dict[int, Call] = {}
    mismatches: list[Problem] = []

    def batches() -> Iterator[list[bytes]]:
        # A call allowed under a grant is checked against the record that gave the grant.
        yield from ([line] for _, line in queries.scan(type="admin", newest_first=False) if b"grant." in line)
        done = 0
        for page, kept in recorded_calls.pages(name, seqs):
            lines: list[bytes] = []
            for line, decided in page:
                step(done := done + 1, len(seqs))
                if (call := decided.input(kept)) is None:
                    continue
                salt = encryption.salt_for(decided.actor.id, decided.call_id, decided.salt_version)
                args = canonical(call.args)
                if (call.tool, salted(salt, args)) != (decided.tool, decided.args_hash):
                    message = f"record {decided.seq}: its kept input is not the call that it records"
                    mismatches.append(Problem("input_mismatch", message, decided.seq))
                    continue
                current[decided.seq] = call
                lines.append(line)
                if len(args) > inputs.SMALL_BYTES:  # A page of such calls could fill the memory.
                    yield lines
                    lines = []
                    current.clear()
            yield lines
            current.clear()

    def kept_call(record: dict[str, Any]) -> Call | None:
        return current.get(record["seq"])

    found = Replay(kept_call).run(Export(batches, None, None, StoredPolicies([])), size=2**62)
    found.decisions += len(mismatches)
    found.problem_count += len(mismatches)
    found.problems = (mismatches + found.problems)[:LISTED]
    return found
