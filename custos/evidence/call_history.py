"""One call's records, read in order: what was released, on whose word, and what breaks the rules."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, json

from custos.evidence.exports import Export
from custos.evidence.lines import BadRecord, TornLine
from custos.evidence.report import Problem


class Named(Struct, gc=False):
    id: str = ""


class Rewritten(Struct, gc=False):
    tool: str = ""
    args_hash: str = ""


class Terms(Struct, gc=False):
    quorum: int = 1


class Enforcement(Struct, gc=False):
    effect: str = "blocked"


class Step(Struct, gc=False, omit_defaults=True):
    """The fields of a record that a call's story needs."""

    seq: int
    ts: str
    type: str = "decision"
    actor: Named | None = None
    call_id: str | None = None
    tool: str = ""
    args_hash: str = ""
    decision: str = ""
    enforcement: Enforcement | None = None
    rewritten: Rewritten | None = None
    approval: Terms | None = None
    action: str = ""
    status: str = ""
    reviewer: str | None = None
    vote: str | None = None
    quorum: int | None = None
    leg: int = 0

    @property
    def call(self) -> tuple[str, str] | None:
        """The agent and the call's id, if this is a step of a call."""
        if self.actor and self.call_id and self.type in ("decision", "approval", "outcome"):
            return self.actor.id, self.call_id
        return None

    @property
    def releases(self) -> bool:
        if self.type == "decision":
            return self.decision == "allow" or (self.enforcement or Enforcement()).effect == "advisory"
        return self.type == "approval" and self.action == "claim" and self.status == "claimed"


_read_step = json.Decoder(Step).decode


def read_steps(export: Export, size: int | None = None) -> Iterator[tuple[list[bytes], list[Step]]]:
    """The first `size` records of a ledger that has been verified, in batches."""
    read = 0
    try:
        for lines in export.batches():
            lines = lines if size is None else lines[: size - read]
            yield lines, [step_at(line, seq) for seq, line in enumerate(lines, read)]
            if (read := read + len(lines)) == size:
                return
    except TornLine:
        return


def step_at(line: bytes, seq: int) -> Step:
    try:
        return _read_step(line)
    except ValueError as error:
        raise BadRecord("malformed", f"it does not follow the format: {error}", seq) from None


class Story:
    """`status` is the agent API's, or `undecided`. `tool` and `args_hash` are those that ran or would run."""

    def __init__(self) -> None:
        self.status, self.tool, self.args_hash = "undecided", "", ""
        self.released = False
        self.quorum = 1
        self.approvers: list[str] = []
        self.outcome: str | None = None
        self.problems: list[Problem] = []
        self._legs: set[int] = set()

    def add(self, step: Step) -> None:
        if step.type == "decision":
            self._decide(step)
        elif step.type == "approval":
            self._review(step)
        else:
            self._finish(step)

    def _decide(self, step: Step) -> None:
        if self.status != "undecided":
            self._fault(step, "decided_twice", "was decided a second time")
            return
        ran: Any = step.rewritten or step
        self.tool, self.args_hash, self.released = ran.tool, ran.args_hash, step.releases
        self.status = (
            "allowed" if step.releases else "pending" if step.decision == "needs_approval" else "denied"
        )
        self.quorum = step.approval.quorum if step.approval else 1

    def _review(self, step: Step) -> None:
        if self.status not in ("pending", "approved"):
            if step.releases and self.released:
                self._fault(step, "ran_twice", "was released a second time")
            elif step.releases:
                self._fault(step, "not_approved", f"was released although it was {self.status}")
            return
        self.quorum = max(self.quorum, step.quorum or 1)
        if step.action == "edit":
            self.args_hash, self.approvers = step.args_hash, []
        elif step.action == "vote" and step.vote == "approve" and step.args_hash == self.args_hash:
            if step.reviewer and step.reviewer not in self.approvers:
                self.approvers.append(step.reviewer)
        elif step.releases:
            self._claim(step)
        self.status = "rejected" if step.vote == "deny" else step.status

    def _claim(self, step: Step) -> None:
        if (step.tool, step.args_hash) != (self.tool, self.args_hash):
            self._fault(step, "not_approved", "was released with a tool or arguments that no reviewer saw")
        elif len(self.approvers) < self.quorum:
            self._fault(
                step, "no_quorum", f"was released with {len(self.approvers)} of {self.quorum} approvals"
            )
        self.tool, self.args_hash, self.released = step.tool, step.args_hash, True

    def _finish(self, step: Step) -> None:
        if not self.released:
            self._fault(step, "not_released", f"ran although it was {self.status}")
        elif step.leg in self._legs:
            self._fault(step, "ran_twice", "has a second outcome, so it ran twice")
        self._legs.add(step.leg)
        self.outcome = step.status

    def _fault(self, step: Step, code: str, fault: str) -> None:
        self.problems.append(
            Problem(code, str(BadRecord(code, f"call {step.call_id} {fault}", step.seq)), step.seq)
        )
