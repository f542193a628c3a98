"""Ledgers for the tests, made by the real engine and sealer."""

import json
from pathlib import Path

from msgspec import to_builtins

from custos.call import Actor, Call
from custos.evidence import sealing
from custos.evidence.exports import Export, open_export, write_export
from custos.evidence.merkle import StoredTree
from custos.evidence.receipts import make_receipt
from custos.evidence.records import as_event
from custos.evidence.signing import Signer
from custos.evidence.snapshots import files_of
from custos.evidence.verify import verify
from custos.lifecycle.events import decision_event
from custos.policy import decide, load_policy
from custos.protocol.canonical import canonical, derive_salt, salted
from custos.protocol.records import ApprovalRecord, Named, OutcomeRecord

KEY, NEXT_KEY, OTHER_KEY = (Signer(bytes([n]) * 32) for n in (1, 2, 3))
AGENT = "ассистент"
FORMAT_1 = Path(__file__).with_name("format1")

COMMON = b"""\
rules:
  - {id: no-deleting, when: {tool: delete}, decision: deny}
"""
SOURCE = b"""\
version: 1
id: office
rules:
  - "@import": common.yaml
  - {id: payments, when: {tool: pay}, decision: needs_approval, approval: {quorum: 2}}
  - {id: cap, when: {tool: search, args.limit: {gt: 100}}, decision: transform, set: {args.limit: 100}}
  - {id: everyday, when: {tool: [read, search]}, decision: allow}
"""
POLICY = load_policy(SOURCE, resolve=lambda name: COMMON)


def salt_of(call_id):
    return derive_salt(bytes(32), AGENT, call_id)


def decision(call_id, tool="read", args=None, *, policy=POLICY, taint="clean", **options):
    call, actor = Call(tool, args or {}, id=call_id, **options), Actor(AGENT)
    verdict = decide(policy, call, actor=actor, taint=taint)
    return to_builtins(
        decision_event(
            call,
            canonical(call.args),
            verdict,
            policy=policy,
            actor=actor,
            taint=taint,
            salt=salt_of(call_id),
            point="sdk",
        )
    )


def review(call_id, action, status, args, **fields):
    fields.update(
        action=action, status=status, tool="pay", args_hash=salted(salt_of(call_id), canonical(args))
    )
    return as_event(ApprovalRecord, actor=Named(AGENT), call_id=call_id, **fields)


def vote(call_id, reviewer, args, status="pending"):
    return review(call_id, "vote", status, args, reviewer=reviewer, vote="approve", quorum=2)


def outcome(call_id, **fields):
    return as_event(OutcomeRecord, actor=Named(AGENT), call_id=call_id, status="ok", **fields)


ASKED, EDITED = {"amount": 5000, "to": "Zoë"}, {"amount": 500, "to": "Zoë"}


def edited_payment(call_id="payment"):
    return [
        decision(call_id, "pay", ASKED),
        vote(call_id, "alice", ASKED),
        review(call_id, "edit", "pending", EDITED, reviewer="bob", quorum=2),
        vote(call_id, "bob", EDITED),
        vote(call_id, "carol", EDITED, "approved"),
        review(call_id, "claim", "claimed", EDITED),
        outcome(call_id),
    ]


class Ledger:
    """What a server keeps, in memory."""

    def __init__(self, *events, signer=KEY, policies=(POLICY,)):
        self.first = self.signer = signer
        self.head, self.lines, self.nodes, self.rotations = sealing.Head(), [], {}, []
        self.policies = {name: data for policy in policies for name, data in policy.snapshot().items()}
        self.tree = StoredTree(lambda ids: {i: self.nodes[i] for i in ids}, lambda a, b: self.lines[a:b])
        self.add(sealing.genesis(signer), *events)

    def add(self, *events):
        return self._keep(sealing.seal(events, self.head, self.signer))

    def rotate(self, new):
        self._keep(sealing.rotate(self.head, self.signer, new, by="admin"))
        self.signer = new
        self.rotations.append(self.lines[-1])
        return self

    def _keep(self, sealed):
        self.head, self.checkpoint = sealed.head, sealed.checkpoint
        self.lines += sealed.lines
        self.nodes.update(sealed.nodes)
        return self

    def export(self, lines=None):
        lines = self.lines if lines is None else lines
        batches = [lines[start : start + 7] for start in range(0, len(lines), 7)]
        return Export(lambda: batches, self.checkpoint, self.first.public, self.policies)

    def write(self, folder):
        write_export(self.export(), folder)
        return folder

    def receipt(self, call_id, complete_until="2027-01-31T09:00:00.000Z"):
        records = [
            (seq, line) for seq, line in enumerate(self.lines) if json.loads(line).get("call_id") == call_id
        ]
        return make_receipt(
            records=records,
            tree=self.tree,
            checkpoint=self.checkpoint,
            public=self.first.public,
            rotations=self.rotations,
            policies=files_of(POLICY.hash, self.policies),
            salt=salt_of(call_id),
            complete_until=complete_until,
            signer=self.signer,
        )


def reads(number, prefix="read"):
    return [event for n in range(number) for event in (decision(f"{prefix}-{n}"), outcome(f"{prefix}-{n}"))]


def busy_ledger():
    return Ledger(
        *reads(6), *edited_payment(), decision("no", "delete"), decision("capped", "search", {"limit": 999})
    )


def check(path, **options):
    return verify(open_export(path), **options)


def fault(report):
    assert not report.ok
    return report.problem.code, report.problem.seq
