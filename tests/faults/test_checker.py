"""The checker can fail: it passes an honest history, and names each way of doctoring it."""

import base64
import hashlib
import io
import tarfile
from dataclasses import dataclass

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from custos.evidence import sealing
from custos.evidence.records import admin_event
from custos.evidence.signing import Signer
from custos.protocol.canonical import canonical, salted
from tests.faults import promises
from tests.faults.history import SECRET, Attempt, Ballot, History, Restore

KEY, NEXT_KEY, SALT = Signer(bytes(32)), Signer(b"n" * 32), bytes(16)
CREATE = admin_event("ledger.create", by="ann", subject="", pubkey=KEY.public_b64)
SECRET_ROTATED = admin_event("secret.rotate", by="ann", subject="new", previous="old")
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
        return sealing.seal([CREATE, *self.events.values()], sealing.Head(), KEY)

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
    ("2: its receipt has another salt", lambda c: setattr(c.read, "receipt_salt", "ff" * 16)),
    ("3: released twice", lambda c: c.paid.runs.append(c.paid.runs[0])),
    ("3: released twice", lambda c: setattr(c.paid, "claimed_twice", True)),
    ("3: ran with arguments that too few", lambda c: setattr(c.history.ballots[0], "args", ASKED)),
    ("3: ran with no claim", lambda c: c.events["claim"].update(args_hash="other")),
    ("5: a fork", lambda c: (c.witness(), c.events["read"].update(reason="another"))),
    ("5: a fork", lambda c: (c.witness(), c.events.popitem())),
    ("4: the secret's rotation was not", lambda c: c.events.update(rotate=SECRET_ROTATED)),
    ("5: the secret changed with no", lambda c: c.events.update(one=SECRET_ROTATED, two=SECRET_ROTATED)),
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


def chain_of(lines):
    chain = promises.Chain()
    assert chain.extend(lines) == []
    return chain


def archived(lines, held):
    """The rows and files once the first four lines are archived, in a file that holds the lines `held`."""
    content, packed = b"".join(line + b"\n" for line in held), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("bundle/ledger.jsonl")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    detail = {"file": "first", "file_hash": "sha256:" + hashlib.sha256(packed.getvalue()).hexdigest()}
    said = canonical({"seq": len(lines), "action": "ledger.archive", "detail": detail})
    return [*lines[4:], said], {"first": packed.getvalue()}


def test_the_whole_ledger_is_read_from_rows_and_archives(case):
    lines = case.seal().lines
    rows, files = archived(lines, lines[:4])
    assert promises.whole_ledger([lines[2], *rows], files.get) == ([*lines, rows[-1]], [])


@pytest.mark.parametrize(
    ("finding", "doctor"),
    [
        ("5: the archive first is missing", lambda lines, rows, files: (rows, {"first": b""})),
        ("5: 1 records from 4 on are in neither", lambda lines, rows, files: (rows[1:], files)),
        ("5: 1 records from 3 on are in neither", lambda lines, rows, files: archived(lines, lines[:3])),
        ("5: two copies of record 2", lambda lines, rows, files: ([lines[2] + b" ", *rows], files)),
    ],
)
def test_doctored_archives_fail(case, finding, doctor):
    lines = case.seal().lines
    rows, files = doctor(lines, *archived(lines, lines[:4]))
    assert promises.whole_ledger(rows, files.get)[1][0].startswith(finding)


@pytest.mark.parametrize("rotated", [True, False])
@pytest.mark.parametrize("signer", [KEY, NEXT_KEY], ids=["old", "new"])
def test_only_the_key_in_force_signs_records(rotated, signer):
    rotation = admin_event("ledger.rotate", by="ann", subject="", pubkey=NEXT_KEY.public_b64)
    first = sealing.seal([CREATE, *[rotation] * rotated], sealing.Head(), KEY)
    lines = first.lines + sealing.seal([step("r")], first.head, signer).lines
    wrong = [f"5: record {len(first.lines)} is not signed by the key in force"]
    assert promises.Chain().extend(lines) == ([] if rotated == (signer is NEXT_KEY) else wrong)


def test_tokens_follow_the_key_that_the_ledger_names(case):
    def token(signer):
        parts = b"{}", Ed25519PrivateKey.from_private_bytes(signer).sign(b"{}")
        return "custos:v1:" + ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)

    old, new, old_token, new_token = KEY.public_b64, NEXT_KEY.public_b64, token(bytes(32)), token(b"n" * 32)
    unrotated = chain_of(case.seal().lines)
    assert unrotated.check_tokens([old_token], old, old) == []
    assert len(unrotated.check_tokens([new_token], new, old)) == 2
    case.events["rotate"] = admin_event("token_key.rotate", by="ann", subject="", previous=old, pubkey=new)
    rotated = chain_of(case.seal().lines)
    assert rotated.check_tokens([new_token], new, old) == []
    assert rotated.check_tokens([new_token], old, old) == [
        "5: token.pub is not the key that the ledger names"
    ]
    assert len(rotated.check_tokens([old_token, None], new, old)) == 2
    case.events["again"] = case.events["rotate"]
    assert "5: the token key changed with no record" in case.findings()


@pytest.mark.parametrize(
    ("finding", "doctor"),
    [
        (None, lambda lines: lines[:5] + lines[2:] + lines[3:4]),
        ("lacks the records from 7 on", lambda lines: lines[:-1]),
        ("got record 1 before record 0", lambda lines: lines[1:]),
        ("got record 3 before record 2", lambda lines: lines[:2] + lines[3:] + lines[2:]),
        ("got a line that is not on the ledger", lambda lines: [*lines, lines[1].replace(b":", b": ", 1)]),
        ("got a line that is not on the ledger", lambda lines: [lines[0][:20], *lines]),
    ],
)
def test_a_feed_may_only_repeat_records(case, finding, doctor):
    lines = case.seal().lines
    found = chain_of(lines).check_feed("it", doctor(lines), at_least=len(lines))
    assert [each.split(": ")[1] for each in found] == ([f"it {finding}"] if finding else [])


@pytest.mark.parametrize(("restored", "excused"), [(1, True), (2, False)])
def test_a_feed_may_hold_only_the_lost_records_that_a_gap_admits(case, restored, excused):
    lost = case.seal()
    case.events = {"gap": sealing.gap(lost.checkpoint, restored_size=restored, by="ann")}
    lines = case.seal().lines
    assert (chain_of(lines).check_feed("it", lost.lines + lines, at_least=2) == []) == excused
