"""The checker: a history against the ledger's lines. It uses none of the product's code.

Each finding starts with the number of the promise that it breaks.
"""

import base64
import hashlib
import hmac
import io
import json
import tarfile
from collections import Counter, defaultdict

import rfc8785
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tests.faults.history import SECRET_FORMS

QUORUM = {"pay": 2}


def check_calls(history, lines, *, whole=False):
    """Promises 1 to 3. With `whole`, the lines are the entire ledger and every call on it must be known."""
    stories, ballots = defaultdict(list), defaultdict(list)
    for record in map(json.loads, lines):
        if "call_id" in record:
            stories[record["trace_id"]].append(record)
    for ballot in history.ballots:
        ballots[ballot.trace].append(ballot)
    found = []
    for attempt in history.attempts:
        story = Story(attempt, stories.pop(attempt.trace, []), ballots[attempt.trace])
        findings = [*story.never_allowed()]
        if not history.touched_by_restore(attempt):
            findings += [*story.unanswered(), *story.unrecorded(), *story.unapproved()]
        found += [f"{finding} ({attempt.tool} {attempt.trace})" for finding in findings]
    if whole:
        found += [f"2: the ledger holds a call that nobody made ({trace})" for trace in stories]
    return found


class Story:
    def __init__(self, attempt, records, ballots):
        self.attempt, self.ballots = attempt, ballots
        self.steps = defaultdict(list)
        for record in records:
            self.steps[record.get("action") or record.get("type", "decision")].append(record)
        self.ending = [record["status"] for record in records if record.get("type") == "approval"][-1:]

    def hash_of(self, args):
        salt = bytes.fromhex(self.attempt.salt)
        return "hmac-sha256:" + hmac.new(salt, rfc8785.dumps(args), "sha256").hexdigest()

    def never_allowed(self):
        """What not even a restore excuses."""
        attempt = self.attempt
        for step in ("decision", "claim", "outcome", "cancel", "expire"):
            if len(self.steps[step]) > 1:
                yield f"2: {len(self.steps[step])} {step} records"
        if len(attempt.runs) > 1 or attempt.claimed_twice:
            yield "3: released twice"
        if attempt.runs and attempt.status not in ("allowed", "claimed"):
            yield "1: ran without a release"
        if self.steps["outcome"] and not attempt.runs:
            yield "2: an outcome of a tool that did not run"
        if attempt.runs and attempt.decision == "needs_approval":
            seen = [each for each in self.ballots if each.args == attempt.runs[0][0]]
            approvers = {
                each.reviewer for each in seen if each.vote == "approve" and each.counted is not False
            }
            if len(approvers) < QUORUM.get(attempt.tool, 1):
                yield "3: ran with arguments that too few reviewers saw and approved"

    def unanswered(self):
        attempt = self.attempt
        if attempt.error:
            if attempt.patient or not attempt.error.startswith("Unavailable"):
                yield f"2: the answer was lost: {attempt.error}"
        elif attempt.taint not in ("", "low"):
            yield "2: a taint report counted twice"
        elif attempt.status == "pending" or attempt.expected not in (None, attempt.status):
            yield f"2: ended as {attempt.status}"

    def unrecorded(self):
        attempt = self.attempt
        decided = [(each["call_id"], each["decision"], each["args_hash"]) for each in self.steps["decision"]]
        if attempt.runs and not decided:
            yield "1: ran with no decision on the ledger"
        elif (
            attempt.decision
            and (attempt.call_id, attempt.decision, self.hash_of(attempt.args)) not in decided
        ):
            yield f"2: the answer {attempt.decision} is not on the ledger"
        if attempt.receipt_salt not in ("", attempt.salt):
            yield "2: its receipt has another salt"
        if attempt.runs and attempt.runs[0][1] not in [each["status"] for each in self.steps["outcome"]]:
            yield "2: ran, and its outcome is not on the ledger"
        if attempt.decision == "needs_approval" and attempt.status and self.ending != [attempt.status]:
            yield f"2: told {attempt.status}, and the ledger ends with {self.ending}"
        recorded = Counter((each["reviewer"], each["vote"]) for each in self.steps["vote"])
        counted = Counter((each.reviewer, each.vote) for each in self.ballots if each.counted)
        possible = Counter((each.reviewer, each.vote) for each in self.ballots if each.counted is not False)
        if not counted <= recorded <= possible:
            yield "2: the votes on the ledger are not those that reviewers were told counted"

    def unapproved(self):
        if self.attempt.runs and self.attempt.decision == "needs_approval":
            ran = self.hash_of(self.attempt.runs[0][0])
            if ran not in [each["args_hash"] for each in self.steps["claim"]]:
                yield "3: ran with no claim of those arguments on the ledger"


def check_secrecy(name, data):
    """Promise 4."""
    return [f"4: {name} holds a secret in clear"] if any(form in data for form in SECRET_FORMS) else []


def whole_ledger(rows, read_file):
    """Returns the lines of the database and of each archive that they name, in order, and what is amiss."""
    lines, found, unread = {}, [], [rows]
    while unread:
        for line in unread.pop():
            record = json.loads(line)
            if record["seq"] in lines:
                if lines[record["seq"]] != line:
                    found.append(f"5: two copies of record {record['seq']} differ")
                continue
            lines[record["seq"]] = line
            if record.get("action") == "ledger.archive":
                data = read_file(name := record["detail"]["file"])
                if f"sha256:{hashlib.sha256(data).hexdigest()}" != record["detail"]["file_hash"]:
                    found.append(f"5: the archive {name} is missing or changed")
                    continue
                with tarfile.open(fileobj=io.BytesIO(data)) as archive:
                    unread.append(archive.extractfile("bundle/ledger.jsonl").read().split(b"\n")[:-1])
    if lost := set(range(max(lines, default=0))) - lines.keys():
        found.append(f"5: {len(lost)} records from {min(lost)} on are in neither the database nor an archive")
    return [lines[seq] for seq in sorted(lines)], found


def _is_signed(message, signature, public):
    try:
        Ed25519PublicKey.from_public_bytes(base64.b64decode(public)).verify(signature, message)
    except InvalidSignature:
        return False
    return True


class Chain:
    """Promise 5, as the ledger grows: one chain, of which every checkpoint ever seen is a prefix."""

    def __init__(self):
        self.lines, self.gaps = [], []
        self._roots, self._subtrees = {}, []
        self._last = "sha256:" + "0" * 64
        self._key = self._token_key = self._secret = self._reencrypted = None

    def extend(self, lines):
        found = []
        for line in lines:
            record = json.loads(line)
            if (record["seq"], record["prev_hash"]) != (len(self.lines), self._last):
                found.append(f"5: record {len(self.lines)} does not follow the one before")
            if record.get("action") == "ledger.gap":
                self.gaps.append(record["detail"])
            found += self._follow_keys(record)
            self._last = record["record_hash"]
            self._grow(line)
        return found

    def _follow_keys(self, record):
        action, detail = record.get("action"), record.get("detail")
        if action == "ledger.create":
            self._key = detail["pubkey"]
        digest = bytes.fromhex(record["record_hash"].removeprefix("sha256:"))
        signature = base64.b64decode(record["sig"].removeprefix("ed25519:"))
        if not (self._key and _is_signed(digest, signature, self._key)):
            yield f"5: record {record['seq']} is not signed by the key in force"
        if action == "ledger.rotate":
            self._key = detail["pubkey"]
        if action == "token_key.rotate":
            if self._token_key not in (None, detail["previous"]):
                yield "5: the token key changed with no record"
            self._token_key = detail["pubkey"]
        if action == "secret.rotate":
            if self._secret not in (None, detail["previous"]):
                yield "5: the secret changed with no record"
            self._secret = record["subject"]
        if action == "secret.reencrypt":
            self._reencrypted = record["subject"]

    def check_tokens(self, tokens, published, first):
        """New tokens and `token.pub` are those of the last key on the ledger, or else of the `first` key."""
        key = self._token_key or first
        found = ["5: token.pub is not the key that the ledger names"] * (published != key)
        for token in tokens:
            parts = (token or ".").removeprefix("custos:v1:").split(".")
            if not _is_signed(*(base64.urlsafe_b64decode(f"{part}==") for part in parts), key):
                found.append("5: a token is not signed by the key that the ledger names")
        return found

    def check_feed(self, name, received, *, at_least=0):
        """Each record arrives byte for byte, after all before it. It may arrive again."""
        seqs, due = {line: seq for seq, line in enumerate(self.lines)}, 0
        for line in received:
            if line not in seqs:
                if not self._was_lost(line):
                    return [f"feed: {name} got a line that is not on the ledger: {line[:200]}"]
            elif seqs[line] > due:
                return [f"feed: {name} got record {seqs[line]} before record {due}"]
            else:
                due = max(due, seqs[line] + 1)
        return [f"feed: {name} lacks the records from {due} on"] * (due < at_least)

    def _was_lost(self, line):
        try:
            return any(
                gap["restored_size"] <= json.loads(line)["seq"] < gap["lost_size"] for gap in self.gaps
            )
        except ValueError:
            return False

    def _grow(self, line):
        self.lines.append(line)
        size, node = len(self.lines), hashlib.sha256(b"\0" + line).digest()
        for _ in range((size & -size).bit_length() - 1):
            node = hashlib.sha256(b"\1" + self._subtrees.pop() + node).digest()
        self._subtrees.append(node)
        for left in reversed(self._subtrees[:-1]):
            node = hashlib.sha256(b"\1" + left + node).digest()
        self._roots[size] = node

    def check(self, history):
        found = []
        for note, seen in history.checkpoints.items():
            _, size, root = note.split("\n")[:3]
            if self._roots.get(int(size)) == base64.b64decode(root):
                continue
            admitted = any(gap["restored_size"] < int(size) <= gap["lost_size"] for gap in self.gaps)
            if not (admitted and any(each.began < seen < each.ended for each in history.restores)):
                found.append(f"5: a fork: the ledger does not extend the checkpoint of size {size}")
        if self._secret != self._reencrypted:
            found.append("4: the secret's rotation was not finished")
        if len(self.gaps) < len(history.restores):
            found.append("5: a restore left no gap on the ledger")
        return found
