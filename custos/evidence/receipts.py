"""Receipts: one call's records with their proofs, in a file that verifies offline and shows no other call."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, convert, json, to_builtins

from custos.errors import InvalidInput, TooLarge
from custos.evidence import merkle
from custos.evidence.call_history import CallHistory, call_of, record_at
from custos.evidence.checkpoints import parse_checkpoint
from custos.evidence.keyring import Keyring
from custos.evidence.lines import BadRecord, check_signature, digest_of, parse
from custos.evidence.report import KeySource, Problem, count, describe_key, rows
from custos.evidence.signing import BadEvidence, Signer, b64, fingerprint, is_signed_as_text, unb64
from custos.evidence.snapshots import check_snapshots
from custos.protocol import strictjson
from custos.protocol.canonical import canonical, salted
from custos.protocol.records import DecisionRecord

#: A page that checks a receipt in the browser, from a file, with no network.
CHECKER = Path(__file__).with_name("receipt-checker.html")
MAX_RECEIPT_BYTES = 32 * 2**20
#: The field by which a decision says that its receipts are signed, so that a signature can't be taken off.
SIGNED_RECEIPTS = "receipt_v"


class Proven(Struct, forbid_unknown_fields=True):
    line: str
    proof: list[str]


class Receipt(Struct, forbid_unknown_fields=True):
    """`pubkey` is the ledger's first key. Proofs and policies are in base64, and the salt in hex.

    Version 2 adds `sig`, over all the rest, and `complete_until`: the call had no other record at that time.
    That is null if the signer could not be sure.
    """

    format: Literal["custos-receipt"]
    v: Literal[1, 2]
    pubkey: str
    rotations: list[str]
    checkpoint: str
    records: list[Proven]
    salt: str
    policies: dict[str, str]
    complete_until: str | None = None
    sig: str | None = None

    def signed_text(self) -> bytes:
        body = {name: value for name, value in to_builtins(self).items() if name != "sig"}
        return b"custos-receipt\n" + canonical(body)


class ReceiptReport(Struct):
    """`args` is None unless arguments were claimed; see `_ARGS` for its values."""

    ok: bool = False
    problem: Problem | None = None
    key: str = ""
    key_source: KeySource = "export"
    checkpoint_size: int = 0
    signed: bool = False
    complete_until: str | None = None
    agent: str = ""
    call_id: str = ""
    tool: str = ""
    decision: str = ""
    policy: dict[str, Any] = {}
    status: str = ""
    released: bool = False
    approvers: list[str] = []
    rejected_by: str | None = None
    reported_by: str | None = None
    votes: str = ""
    outcome: str | None = None
    args: Literal["released", "requested", "not_released", "other"] | None = None
    records: list[dict[str, Any]] = []


_ARGS = {
    "released": "these are the arguments that were released to run",
    "requested": "these arguments were asked for, but others were released in their place",
    "not_released": "these are the call's arguments, but this receipt shows no release",
    "other": "these are not this call's arguments",
}
_UNSIGNED = (
    "This older receipt is not signed as a whole. It can't show that no record was taken out of it, "
    "such as a later rejection, or that its salt is the call's."
)
_DOUBTED = "Its server could not be sure that it still had every record of this call."


def make_receipt(
    *,
    records: Iterable[tuple[int, bytes]],
    tree: merkle.StoredTree,
    checkpoint: str,
    public: bytes,
    rotations: Iterable[bytes] = (),
    policies: Mapping[str, bytes],
    salt: bytes,
    complete_until: str | None,
    signer: Signer,
) -> bytes:
    """Returns the receipt file for a call's `records`, each a number and a line that `checkpoint` covers.

    `signer` holds the key that signed the checkpoint.
    """
    size = parse_checkpoint(checkpoint).size
    receipt = Receipt(
        format="custos-receipt",
        v=2,
        pubkey=b64(public),
        rotations=[line.decode() for line in rotations],
        checkpoint=checkpoint,
        records=[
            Proven(line.decode(), [*map(b64, tree.inclusion(seq, size))]) for seq, line in sorted(records)
        ],
        salt=salt.hex(),
        policies={name: b64(data) for name, data in sorted(policies.items())},
        complete_until=complete_until,
    )
    receipt.sig = signer.sign_as_text(receipt.signed_text())
    return json.format(json.encode(receipt), indent=1) + b"\n"


def verify_receipt(
    data: bytes, *, trusted_key: bytes | None = None, args: dict[str, Any] | None = None
) -> ReceiptReport:
    """Check a receipt file. With `args`, it is `ok` only if those are the arguments that were released."""
    if len(data) > MAX_RECEIPT_BYTES:
        raise TooLarge(f"a receipt is at most {MAX_RECEIPT_BYTES // 2**20} MiB")
    try:
        receipt = convert(strictjson.loads(data), Receipt)
        salt = bytes.fromhex(receipt.salt)
    except ValueError as error:
        raise InvalidInput(f"this is not a Custos receipt: {error}") from None
    key = trusted_key or unb64(receipt.pubkey)
    report = ReceiptReport(key=fingerprint(key), key_source="auditor" if trusted_key else "export")
    try:
        report.checkpoint_size, records = _proven_records(receipt, key)
        history = _read_history(receipt, records, report)
    except BadRecord as error:
        report.problem = error.problem
    except BadEvidence as error:
        report.problem = Problem("bad_checkpoint", str(error))
    else:
        report.problem = next(iter(history.problems), None)
        if args is not None:
            report.args = _standing(salted(salt, canonical(args)), history, records)
            if report.args != "released":
                report.problem = report.problem or Problem("wrong_args", _ARGS[report.args])
    report.ok = report.problem is None
    return report


def _proven_records(receipt: Receipt, key: bytes) -> tuple[int, list[dict[str, Any]]]:
    keys = Keyring(unb64(receipt.pubkey), [line.encode() for line in receipt.rotations])
    checkpoint = parse_checkpoint(receipt.checkpoint)
    keys.check_against(key, checkpoint)
    records: list[dict[str, Any]] = []
    for proven in receipt.records:
        line = proven.line.encode()
        record = parse(line)
        seq, proof = record["seq"], [*map(unb64, proven.proof)]
        check_signature(record, digest_of(record), keys.at(max(seq, 0)))
        if not merkle.is_included(
            merkle.leaf_hashes([line])[0], seq, checkpoint.size, proof, checkpoint.root
        ):
            raise BadRecord("not_included", "its proof does not lead to the checkpoint's root", seq)
        if records and seq <= records[-1]["seq"]:
            raise BadRecord("out_of_order", "it is repeated or out of order", seq)
        records.append(record)
    if receipt.v == 2:
        if not is_signed_as_text(keys.at(checkpoint.size), receipt.sig, receipt.signed_text()):
            raise BadRecord("changed", "the receipt was changed after it was signed")
    elif receipt.sig or receipt.complete_until or any(SIGNED_RECEIPTS in record for record in records):
        raise BadRecord("changed", "the receipt was changed: its signature has been taken off")
    return checkpoint.size, records


def _read_history(receipt: Receipt, records: list[dict[str, Any]], report: ReceiptReport) -> CallHistory:
    lines = (proven.line.encode() for proven in receipt.records)
    steps = [record_at(line, record["seq"]) for line, record in zip(lines, records, strict=True)]
    if not steps or not isinstance(first := steps[0], DecisionRecord) or not (call := call_of(first)):
        raise BadRecord("malformed", "the receipt does not begin with a call's decision")
    history = CallHistory()
    for step in steps:
        if call_of(step) != call:
            raise BadRecord("malformed", "it belongs to another call", step.seq)
        history.add(step)
    files = {name: unb64(text) for name, text in receipt.policies.items()}
    check_snapshots(files, {first.policy.hash: first.seq} if first.policy.hash else {})
    report.agent, report.call_id = call
    report.signed, report.complete_until = receipt.v == 2, receipt.complete_until
    report.decision, report.policy, report.records = first.decision, records[0]["policy"], records
    report.tool, report.status, report.released = history.tool, history.status, history.released
    report.approvers, report.rejected_by = history.approvers, history.rejected_by
    report.reported_by, report.votes, report.outcome = history.reported_by, history.votes, history.outcome
    return history


def _standing(claimed: str, history: CallHistory, records: list[dict[str, Any]]) -> Any:
    if history.released and claimed == history.args_hash:
        return "released"
    if claimed not in (history.args_hash, *(record.get("args_hash") for record in records)):
        return "other"
    return "requested" if history.released else "not_released"


def describe(report: ReceiptReport) -> list[str]:
    labelled: list[tuple[str, object]] = [("key", describe_key(report.key, report.key_source, "receipt"))]
    if report.records:
        policy = report.policy
        rule = f"rule {policy['rule']}" if policy.get("rule") else "no rule"
        labelled += [
            ("call", f"{report.call_id} by {report.agent}: {report.tool}, at {report.records[0]['ts']}"),
            ("decision", f"{report.decision}, by {rule} of policy {policy.get('id')} ({policy.get('hash')})"),
            ("status", f"{report.status}, {_as_of(report)}"),
            *([("votes", report.votes)] if report.votes else []),
            ("outcome", report.outcome or "none in this receipt"),
        ]
    if report.args:
        labelled.append(("arguments", _ARGS[report.args]))
    if report.problem:
        return rows(f"FAILED  {report.problem.message}", labelled)
    proven = f"{count(len(report.records), 'record')} proven to be in a ledger of {report.checkpoint_size:,}"
    if report.complete_until:
        return rows(f"OK  {proven}, and the call had no other up to {report.complete_until}", labelled)
    why = _DOUBTED if report.signed else _UNSIGNED
    return rows(f"OK, BUT PERHAPS INCOMPLETE  {proven}", [*labelled, ("note", why)])


def _as_of(report: ReceiptReport) -> str:
    return f"as of {report.complete_until}" if report.complete_until else "as far as this receipt goes"
