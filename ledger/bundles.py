"""Bundles. The manifest is signed where the ledger's key is; any process can then stream the archive."""

from collections.abc import Iterator

from msgspec import Struct

from custos.evidence.bundles import Manifest, bundle_chunks, sign_manifest
from ledger import bootstrap, keys
from ledger.snapshot import Snapshot, StoredPolicies


class SignedBundle(Struct, frozen=True):
    snapshot: Snapshot
    manifest: bytes
    sig: str

    @classmethod
    def make(cls) -> "SignedBundle":
        head = bootstrap.head()
        snapshot = Snapshot.take(head)
        policies = StoredPolicies(snapshot.policy_names)
        signed = sign_manifest(keys.ledger_signer(head.public), records=head.size, policies=policies)
        return cls(snapshot, signed.text, signed.sig)

    def chunks(self) -> Iterator[bytes]:
        return bundle_chunks(self.snapshot.export(), Manifest(self.manifest, self.sig))
