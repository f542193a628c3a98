"""The ledger as of one checkpoint. What is sealed later is left out, so it is whole while the server runs."""

from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct

from custos.evidence.exports import Export
from custos.evidence.signing import unb64
from ledger import bootstrap, store
from ledger.models import Head, LedgerKey, PolicyFile


class Snapshot(Struct, frozen=True):
    size: int
    checkpoint: str
    first_public: str
    policy_names: list[str]
    #: A period's bundle leaves out the records before this one, and its `size` may be below the checkpoint's.
    start: int = 0

    @property
    def records(self) -> int:
        return self.size - self.start

    @classmethod
    def take(cls, head: Head | None = None) -> "Snapshot":
        # The head before the policies: a policy is kept before any decision names it.
        head = head or bootstrap.head()
        return cls(head.size, head.checkpoint, first_public(), list(StoredPolicies.all()))

    def export(self, progress: Callable[[int], None] | None = None) -> Export:
        """`progress` is told how many records each pass has read."""

        def batches() -> Iterator[list[bytes]]:
            for number, lines in enumerate(store.batches(self.size, self.start), 1):
                yield lines
                if progress:
                    progress(min(number * store.PAGE, self.records))

        public, policies = unb64(self.first_public), StoredPolicies(self.policy_names)
        return Export(
            batches, self.checkpoint, public, policies, page_hashes=lambda: store.page_hashes(self.size)
        )


class StoredPolicies(Mapping[str, bytes]):
    """Policy files, each read when it is asked for."""

    def __init__(self, names: list[str]) -> None:
        self._names = names

    @classmethod
    def all(cls) -> "StoredPolicies":
        return cls(sorted(PolicyFile.objects.values_list("name", flat=True)))

    def __getitem__(self, name: str) -> bytes:
        content = PolicyFile.objects.filter(name=name).values_list("content", flat=True).first()
        if content is None:
            raise KeyError(name)
        return content.encode() if isinstance(content, str) else bytes(content)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def first_public() -> str:
    return LedgerKey.objects.filter(seq=0).values_list("public", flat=True).first() or ""


def rotations(size: int) -> list[bytes]:
    """The records among the first `size` that lead from the first key to the one that signs for them."""
    seqs = LedgerKey.objects.filter(seq__gt=0, seq__lt=size).values_list("seq", flat=True)
    return [line for _, line in store.lines_at(list(seqs))]
