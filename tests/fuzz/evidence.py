"""What an auditor is handed. The seeds are the stored samples of format 1."""

import gzip
import io
import json
from contextlib import suppress
from dataclasses import replace

from custos.errors import RequestFailed
from custos.evidence import coverage, receipts, sealing
from custos.evidence.bundles import verify_bundle
from custos.evidence.checkpoints import parse_checkpoint
from custos.evidence.exports import open_export
from custos.evidence.lines import read_batches
from custos.evidence.replay import Replay
from custos.evidence.signing import BadEvidence
from custos.evidence.tokens import BadToken, verify_token
from custos.evidence.verify import describe, verify
from custos.protocol import strictjson
from tests.evidence.samples import EDITED, FORMAT_1, KEY, NEXT_KEY, OTHER_KEY
from tests.fuzz.registry import target

EXPORT = open_export(FORMAT_1 / "export")
LEDGER = (FORMAT_1 / "export" / "ledger.jsonl").read_bytes()
TOKEN = (FORMAT_1 / "token.txt").read_bytes()
RECEIPT = (FORMAT_1 / "receipt.json").read_bytes()
TAR = gzip.decompress((FORMAT_1 / "bundle.tar.gz").read_bytes())
CHECKPOINT = parse_checkpoint(EXPORT.checkpoint)


def _unsealed(line):
    record = json.loads(line)
    return json.dumps(
        {key: record[key] for key in record.keys() - {"seq", "prev_hash", "record_hash", "sig"}},
        sort_keys=True,
    )


@target(EXPORT.checkpoint, EXPORT.checkpoint + "— witness AAAA\n")
def checkpoints(data):
    try:
        found = parse_checkpoint(data.decode(errors="replace"))
    except BadEvidence:
        return
    if found.is_signed_by(NEXT_KEY.public):
        assert (found.origin, found.size, found.root) == (CHECKPOINT.origin, CHECKPOINT.size, CHECKPOINT.root)


@target(LEDGER, LEDGER[:900])
def ledger_lines(data):
    """Only the sealed lines verify. What a crash leaves of one more may follow them."""
    export = replace(EXPORT, batches=lambda: read_batches(io.BytesIO(data)))
    report = verify(export, trusted_key=KEY.public)
    assert describe(report)
    assert report.ok <= (data[: data.rfind(b"\n") + 1] == LEDGER)


@target("\n".join(_unsealed(line) for line in LEDGER.splitlines()[1:] if b"ledger.rotate" not in line))
def signed_records(data):
    """A key's holder can sign anything, so the readers behind the signature check get odd records too."""
    try:
        events = [strictjson.loads(line) for line in data.splitlines()]
    except RequestFailed:
        return
    if not all(isinstance(event, dict) and not {"record_hash", "sig"} & event.keys() for event in events):
        return
    sealed = sealing.seal([sealing.genesis(KEY), *events], sealing.Head(), KEY)
    export = replace(EXPORT, batches=lambda: [sealed.lines], checkpoint=sealed.checkpoint, public=KEY.public)
    for options in ({"every_signature": True}, {"replay": Replay()}):
        assert describe(verify(export, **options))
    with suppress(BadEvidence, RequestFailed):
        assert coverage.describe(coverage.coverage(export))


@target(TOKEN)
def tokens(data):
    with suppress(BadToken):
        verify_token(
            data.decode(errors="replace"), OTHER_KEY.public, tool="pay", args=EDITED, now=1_800_000_001
        )
        assert data == TOKEN


@target(RECEIPT)
def receipt_files(data):
    try:
        report = receipts.verify_receipt(data, trusted_key=KEY.public, args=EDITED)
    except RequestFailed:
        return
    assert receipts.describe(report)
    if report.ok:
        assert all(record in map(json.loads, LEDGER.splitlines()) for record in report.records)


@target(TAR, gzip.compress(TAR, mtime=0))
def bundles(data):
    """A plain tar is compressed first, or every change would end at gzip's checksum."""
    packed = data if data.startswith(b"\x1f\x8b") else gzip.compress(data, 0)
    try:
        report = verify_bundle(io.BytesIO(packed), trusted_key=KEY.public)
    except RequestFailed:
        return
    assert describe(report)
    assert not report.ok or LEDGER in gzip.decompress(packed)
