"""Makes bundles. The manifest is signed where the ledger's key is; any process can then stream it."""

import json
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct, structs

from custos.errors import InvalidInput
from custos.evidence.bundles import Manifest, bundle_chunks, sign_manifest
from custos.evidence.lines import parse
from custos.evidence.periods import PeriodProof, find_range, policies_named
from custos.evidence.records import timestamp
from custos.evidence.signing import BadEvidence, b64
from custos.evidence.snapshots import files_of
from custos.evidence.verify import verify
from ledger import archives, bootstrap, checkpoint_file, health, keys, queries, snapshot, store, waiting
from ledger.models import Head
from ledger.snapshot import Snapshot, StoredPolicies

Progress = Callable[[int], None] | None


class SignedBundle(Struct, frozen=True):
    snapshot: Snapshot
    manifest: bytes
    sig: str

    @classmethod
    def make(
        cls, *, since: datetime | None = None, until: datetime | None = None, progress: Progress = None
    ) -> "SignedBundle":
        """Verifies the ledger, and signs for all of it or for a period. Raises `BadEvidence` if it fails."""
        # Both before the head, which can then only be ahead.
        kept, sealed_until = checkpoint_file.read(), timestamp(waiting.sealed_until())
        begins, ends = queries.stamp(since or "1970-01-01T00:00:00.000Z"), queries.stamp(until or "9999")
        taken = Snapshot.take(head := bootstrap.head(), reaching=begins if since or until else None)
        report = verify(taken.export(), since=taken.comparable(kept), progress=progress)
        if report.problem:
            raise BadEvidence(
                f"No bundle was signed, because the ledger fails verification: {report.problem.message}. "
                "To keep what is there as it is, use `custos export`."
            )
        period = None
        if since or until:
            period = _prove(taken, begins, ends, sealed_until, [gap.seq for gap in report.gaps], progress)
        return cls._signed(head, taken, period)

    @classmethod
    def of_archive(cls, head: Head, span: range, earliest: str, latest: str) -> "SignedBundle":
        """Signs for a range as it is stored. The caller verifies the file, before anyone else has it."""
        taken = Snapshot.take(head)
        return cls._signed(
            head, taken, _proof(taken, span, earliest, latest, health.gap_seqs(), archive=True)
        )

    @classmethod
    def _signed(cls, head: Head, taken: Snapshot, period: PeriodProof | None) -> "SignedBundle":
        taken = _narrowed(taken, period) if period else taken
        signed = sign_manifest(
            keys.ledger_signer(head.public),
            records=taken.records,
            policies=StoredPolicies(taken.policy_names),
            period=period,
        )
        return cls(taken, signed.text, signed.sig)

    @property
    def period(self) -> dict[str, Any] | None:
        return json.loads(self.manifest).get("period")

    def chunks(self, progress: Progress = None, level: int = 1) -> Iterator[bytes]:
        return bundle_chunks(self.snapshot.export(progress), Manifest(self.manifest, self.sig), level)


def _prove(
    whole: Snapshot, since: str, until: str, sealed_until: str, gaps: list[int], progress: Progress
) -> PeriodProof:
    """The range is found in the verified lines, and not through the index, as it is to be signed for."""
    if sealed_until <= since:
        raise InvalidInput(
            f"No bundle can yet show that period whole. All is sealed only up to {sealed_until}."
        )
    if not (found := find_range(whole.export(progress).batches(), since, until, whole.start)):
        raise InvalidInput("The ledger has no record in that period.")
    return _proof(whole, found, since, min(until, sealed_until), gaps)


def _proof(
    whole: Snapshot, found: range, since: str, until: str, gaps: list[int], *, archive: bool = False
) -> PeriodProof:
    first, tree = b"".join(next(archives.batches(found.start + 1, found.start))), archives.tree()
    try:
        frontier, consistency = tree.frontier(found.start), tree.consistency(found.stop, whole.size)
    except LookupError:
        raise BadEvidence("Nothing was signed, because stored Merkle hashes are missing.") from None
    return PeriodProof(
        archive=archive,
        since=since,
        until=until,
        start=found.start,
        stop=found.stop,
        prev_hash=str(parse(first, found.start).get("prev_hash")),
        frontier=b64(frontier),
        consistency=[*map(b64, consistency)],
        rotations=[line.decode() for line in snapshot.rotations(whole.size)],
        gaps=[line.decode() for _, line in store.lines_at([seq for seq in gaps if seq >= found.start])],
    )


def _narrowed(whole: Snapshot, period: PeriodProof) -> Snapshot:
    """Returns the period's range, with only the policies that it names."""
    part = structs.replace(whole, start=period.start, size=period.stop, archived=None)
    hashes = {named for lines in part.export().batches() for named in policies_named(lines, 0)}
    names = {name for named in hashes for name in files_of(named, StoredPolicies(whole.policy_names))}
    return structs.replace(part, policy_names=sorted(names))
