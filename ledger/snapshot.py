"""The ledger as of one checkpoint. What is sealed later is left out, so it is whole while the server runs."""

from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct

from custos.evidence.archive_record import Archived
from custos.evidence.checkpoints import Checkpoint
from custos.evidence.exports import Export
from custos.evidence.signing import unb64
from ledger import archives, bootstrap, store
from ledger.models import Archive, Head, LedgerKey, PolicyFile


class Snapshot(Struct, frozen=True):
    size: int
    checkpoint: str
    first_public: str
    policy_names: list[str]
    #: A period's bundle leaves out the records before this one, and its `size` may be below the checkpoint's.
    start: int = 0
    #: The `ledger.archive` record that accounts for the records before `start`, if one does.
    archived: bytes | None = None

    @property
    def records(self) -> int:
        return self.size - self.start

    @classmethod
    def take(cls, head: Head | None = None, *, reaching: str | None = None) -> "Snapshot":
        """Leaves out the archived part, or with `reaching`, as much of it as is stamped before that time."""
        # The head before the policies: a policy is kept before any decision names it.
        head = head or bootstrap.head()
        start, archived = 0, None
        for archive in Archive.objects.filter(seq__lt=head.size).order_by("-stop").iterator(16):
            said = Archived.read(line := bytes(archive.line))
            if reaching is None or said.latest < reaching:
                start, archived = said.stop, line
                break
        return cls(head.size, head.checkpoint, first_public(), list(StoredPolicies.all()), start, archived)

    def comparable(self, kept: Checkpoint | None) -> Checkpoint | None:
        """Returns this machine's checkpoint, unless it is so old that it ends in the part left out."""
        return kept if kept and kept.size >= self.start else None

    def export(self, progress: Callable[[int], None] | None = None) -> Export:
        """`progress` is told how many records each pass has read."""

        def batches() -> Iterator[list[bytes]]:
            read = 0
            for lines in archives.batches(self.size, self.start):
                yield lines
                if progress:
                    progress(read := read + len(lines))

        public, policies = unb64(self.first_public), StoredPolicies(self.policy_names)
        return Export(batches, self.checkpoint, public, policies, archived=self.archived)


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
