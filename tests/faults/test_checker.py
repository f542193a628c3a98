"""The checker can fail: it passes an honest history, and names each way of doctoring it."""

from dataclasses import dataclass

import pytest

from custos.evidence import sealing
from custos.evidence.signing import Signer
from custos.protocol.canonical import canonical, salted
from tests.faults import promises
from tests.faults.history import SECRET, Attempt, Ballot, History, Restore

KEY, SALT = Signer(bytes(32)), bytes(16)
ASKED, EDITED = {"amount": 1}, {"amount": 2}


def step(trace, args=None, **fields):
    return {"trace_id": trace, "call_id": trace, "args_hash": salted(SALT, canonical(args)), **fields}


def attempt(trace, tool, **told):
    return Attempt(trace, tool, ASKED, True, None, 1, 2, call_id=trace, salt=SALT.hex(), **told)


@dataclass
class Case:
    history: History
    events: dict

    def __post_init__(self):
        self.read, self.paid = self.history.attempts

    def seal(self):
        return sealing.seal(self.events.values(), sealing.Head(), KEY)

    def witness(self, at=5):
        self.history.checkpoints[self.seal().checkpoint] = at

    def findings(self):
        lines, chain = self.seal().lines, promises.Chain()
        found = chain.extend(lines) + chain.check(self.history)
        return found + promises.check_calls(self.history, lines, whole=True)


@pytest.fixture
def case():
    """An allowed read, and a payment that one reviewer edited and both approved."""
    read = attempt("r", "read", decision="allow", status="allowed", runs=[(ASKED, "ok")])
    paid = attempt("p", "pay", decision="needs_approval", status="claimed", runs=[(EDITED, "ok")])
    ballots = [Ballot("p", name, "approve", EDITED, True) for name in ("ann", "ben")]
    vote = {"type": "approval", "action": "vote", "vote": "approve"}
    events = {
        "read": step("r", ASKED, decision="allow"),
        "read's outcome": step("r", type="outcome", status="ok"),
        "pay": step("p", ASKED, decision="needs_approval"),
        "ann": step("p", EDITED, **vote, reviewer="ann", status="pending"),
        "ben": step("p", EDITED, **vote, reviewer="ben", status="approved"),
        "claim": step("p", EDITED, type="approval", action="claim", status="claimed"),
        "pay's outcome": step("p", type="outcome", status="ok"),
    }
    return Case(History([read, paid], ballots), events)


def test_an_honest_history_passes(case):
    case.witness()
    assert case.findings() == []


DOCTORED = [
    ("1: ran with no decision", lambda c: c.events.pop("read")),
    ("1: ran without a release", lambda c: setattr(c.read, "status", "denied")),
    ("2: 2 decision records", lambda c: c.events.update(again=c.events["read"])),
    ("2: 2 outcome records", lambda c: c.events.update(again=c.events["read's outcome"])),
    ("2: the answer allow is not on", lambda c: c.events["read"].update(decision="deny")),
    ("2: ran, and its outcome is not", lambda c: c.events.pop("read's outcome")),
    ("2: an outcome of a tool that did not run", lambda c: c.read.runs.clear()),
    ("2: the answer was lost", lambda c: setattr(c.read, "error", "Unavailable: no answer")),
    ("2: ended as allowed", lambda c: setattr(c.read, "expected", "denied")),
    ("2: told claimed", lambda c: c.events["claim"].update(status="denied")),
    ("2: the votes", lambda c: c.events.pop("ann")),
    ("2: the votes", lambda c: c.events.update(again=c.events["ann"])),
    ("2: a taint report counted twice", lambda c: setattr(c.read, "taint", "high")),
    ("2: the ledger holds a call that nobody made", lambda c: c.events.update(x=step("x", decision="allow"))),
    ("3: released twice", lambda c: c.paid.runs.append(c.paid.runs[0])),
    ("3: released twice", lambda c: setattr(c.paid, "claimed_twice", True)),
    ("3: ran with arguments that too few", lambda c: setattr(c.history.ballots[0], "args", ASKED)),
    ("3: ran with no claim", lambda c: c.events["claim"].update(args_hash="other")),
    ("5: a fork", lambda c: (c.witness(), c.events["read"].update(reason="another"))),
    ("5: a fork", lambda c: (c.witness(), c.events.popitem())),
    ("5: a restore left no gap", lambda c: c.history.restores.append(Restore(3, 4))),
]


@pytest.mark.parametrize(("finding", "doctor"), DOCTORED)
def test_a_doctored_history_fails(case, finding, doctor):
    doctor(case)
    assert [each for each in case.findings() if each.startswith(finding)]


@pytest.mark.parametrize(("began", "excused"), [(1.5, True), (3, False)])
def test_a_restore_excuses_only_the_calls_that_it_overlaps(case, began, excused):
    case.witness()
    lost = case.seal().checkpoint
    case.events = {"gap": sealing.gap(lost, restored_size=0, by="ann")}
    case.history.restores.append(Restore(began, 6))
    assert (case.findings() == []) == excused


def test_lines_out_of_order_and_secrets_in_clear_are_found(case):
    first, second, *rest = case.seal().lines
    assert promises.Chain().extend([second, first, *rest])
    assert promises.check_secrecy("a log", f"about {SECRET}.".encode())
    assert promises.check_secrecy("a query", SECRET.encode().hex().encode())
    assert not promises.check_secrecy("a ledger", first)
