"""Finds and verifies the unbroken range of records that holds a period, for a bundle of only that period."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Annotated

from msgspec import Meta, Struct, json

from custos.evidence import merkle
from custos.evidence.checkpoints import parse_checkpoint
from custos.evidence.exports import Export
from custos.evidence.keyring import Keyring
from custos.evidence.lines import (
    BadRecord,
    TornLine,
    check_signature,
    follow,
    following_the_format,
    last_linked,
    parse,
)
from custos.evidence.report import CoveredPeriod, Gap, Problem, Report, Rotation
from custos.evidence.signing import BadEvidence, b64, fingerprint, unb64
from custos.evidence.snapshots import check_snapshots
from custos.evidence.stated_roots import split_at_roots, vouches_for_earlier
from custos.protocol.records import CitedPolicy


class PeriodProof(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The signer's word that each record stamped from `since` up to `until` lies from `start` up to `stop`.

    The rest ties that range to the ledger's checkpoint. Hashes of the tree are in base64.
    """

    since: str
    until: str
    start: Annotated[int, Meta(ge=0, le=2**62)]
    stop: Annotated[int, Meta(ge=1, le=2**62)]
    prev_hash: str
    frontier: str
    consistency: list[str]
    rotations: list[str]
    #: The line of each `ledger.gap` from `start` on. What a later restore lost may have been of the period.
    gaps: list[str]
    #: An archive's claim is the converse: none of its records is stamped before `since` or after `until`.
    archive: bool = False


class _Stamp(Struct, gc=False):
    ts: str = ""
    policy: CitedPolicy | None = None


_read_stamp = json.Decoder(_Stamp).decode


def find_range(batches: Iterable[list[bytes]], since: str, until: str, first: int = 0) -> range:
    """Returns the range that holds a period's records. It reads every line, since times can step back."""
    start, stop = None, 0
    for seq, line in enumerate(chain.from_iterable(batches), first):
        if since <= _read_stamp(line).ts < until:
            start, stop = seq if start is None else start, seq + 1
    return range(start or 0, stop)


def stamps(lines: list[bytes], start: int) -> list[str]:
    with following_the_format(start):
        return [_read_stamp(line).ts for line in lines]


def policies_named(lines: list[bytes], start: int) -> dict[str, int]:
    """Returns the hash of each policy that these lines name, with a record that names it."""
    cited = enumerate((_read_stamp(line).policy for line in lines), start)
    return {policy.hash: seq for seq, policy in cited if policy and policy.hash}


def verify_period(
    export: Export,
    period: PeriodProof,
    *,
    trusted_key: bytes | None = None,
    every_signature: bool = False,
    progress: Callable[[int], None] | None = None,
) -> Report:
    """Checks that the export's lines are exactly that range of a ledger which the key vouches for."""
    key = trusted_key or export.public or b""
    report = Report(key=fingerprint(key), key_source="auditor" if trusted_key else "export")
    try:
        keys = Keyring(export.public or b"", [line.encode() for line in period.rotations])
        checkpoint = parse_checkpoint(export.checkpoint or "")
        keys.check_against(key, checkpoint)
        reader = _Reader(export, period, keys, report, progress)
        try:
            root = reader.read(period.start if every_signature else period.stop)
            proof = [*map(unb64, period.consistency)]
            if not merkle.is_consistent(period.stop, root, checkpoint.size, checkpoint.root, proof):
                raise BadRecord("fork", "each record is signed, but the checkpoint covers other records")
        except BadRecord:
            if not every_signature:
                reader.read(reader.intact)  # A changed signature may come before the fault that was seen.
            raise
        report.gaps = [Gap.of(parse(line.encode())) for line in period.gaps]
    except BadRecord as error:
        report.problem = error.problem_in_a_part
    except BadEvidence as error:
        report.problem = Problem("bad_checkpoint", str(error))
    else:
        report.ok, report.first_key = True, fingerprint(keys.keys[0])
        later = zip(keys.starts[1:], keys.keys[1:], strict=True)
        report.rotations = [Rotation(start - 1, fingerprint(public)) for start, public in later]
        report.origin, report.root = checkpoint.origin, b64(checkpoint.root)
        report.checkpoint_size = checkpoint.size
        report.period = CoveredPeriod(period.since, period.until, period.start, period.stop, period.archive)
    return report


class _Reader:
    def __init__(
        self,
        export: Export,
        period: PeriodProof,
        keys: Keyring,
        report: Report,
        progress: Callable[[int], None] | None,
    ) -> None:
        self.export, self.period, self.keys, self.report, self.progress = (
            export,
            period,
            keys,
            report,
            progress,
        )
        #: A `prev_root` has vouched for the lines before this record.
        self.intact = period.start

    def read(self, check_from: int) -> bytes:
        """Follows the chain through the range, and returns the root of the tree that ends with it.

        Signatures before record `check_from` are checked only where the chain is broken.
        """
        period = self.period
        seq, last_hash, frontier = period.start, period.prev_hash, unb64(period.frontier)
        policies: dict[str, int] = {}
        try:
            for batch in self.export.batches():
                for lines in split_at_roots(batch, seq):
                    if vouches_for_earlier(lines[0], seq, frontier, self.keys.at(seq)):
                        self.intact = seq
                    linked = seq < check_from and last_linked(lines, seq, last_hash)
                    last_hash = linked or self._inspect(lines, seq, last_hash)
                    with following_the_format(seq):
                        policies |= policies_named(lines, seq)
                    if period.archive and not all(
                        period.since <= ts <= period.until for ts in stamps(lines, seq)
                    ):
                        raise BadRecord("bad_manifest", "a record is stamped outside the archive's times")
                    frontier = merkle.grow(frontier, seq, merkle.leaf_hashes(lines))
                    seq += len(lines)
                if self.progress:
                    self.progress(seq - period.start)
        except TornLine:
            raise BadRecord(
                "torn", "it is cut off or damaged: the file does not end with a newline", seq
            ) from None
        if seq != period.stop:
            raise BadRecord(
                "cut_tail", f"the bundle should end with record {period.stop - 1}", min(seq, period.stop)
            )
        check_snapshots(self.export.policies, policies)
        self.report.records, self.report.policies = seq - period.start, len(policies)
        return merkle.root_of(frontier)

    def _inspect(self, lines: list[bytes], start: int, last_hash: str) -> str:
        """Checks each record with its signature, and returns the last one's hash."""
        for seq, line in enumerate(lines, start):
            record, digest = follow(line, seq, last_hash)
            check_signature(record, digest, self.keys.at(seq))
            last_hash = record["record_hash"]
        self.report.signatures_checked += len(lines)
        return last_hash
