"""Bundles. The manifest is signed where the ledger's key is; any process can then stream the archive."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from custos.evidence.bundles import Manifest, bundle_chunks, sign_manifest
from custos.evidence.signing import BadEvidence
from custos.evidence.verify import verify
from ledger import bootstrap, checkpoint_file, keys
from ledger.snapshot import Snapshot, StoredPolicies


class SignedBundle(Struct, frozen=True):
    snapshot: Snapshot
    manifest: bytes
    sig: str

    @classmethod
    def make(cls, progress: Callable[[int], None] | None = None) -> "SignedBundle":
        """Verifies the ledger and signs its manifest. Raises `BadEvidence` if the ledger fails."""
        kept = checkpoint_file.read()  # Before the head, which can then only be ahead.
        snapshot = Snapshot.take(head := bootstrap.head())
        if problem := verify(snapshot.export(), since=kept, progress=progress).problem:
            raise BadEvidence(
                f"No bundle was signed, because the ledger fails verification: {problem.message}. "
                "To keep what is there as it is, use `custos export`."
            )
        policies = StoredPolicies(snapshot.policy_names)
        signed = sign_manifest(keys.ledger_signer(head.public), records=head.size, policies=policies)
        return cls(snapshot, signed.text, signed.sig)

    def chunks(self, progress: Callable[[int], None] | None = None) -> Iterator[bytes]:
        return bundle_chunks(self.snapshot.export(progress), Manifest(self.manifest, self.sig))
