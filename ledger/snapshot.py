"""The ledger as of one checkpoint. What is sealed later is left out, so it is whole while the server runs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ledger import founding, store
from ledger.models import LedgerKey, PolicyFile


class File(NamedTuple):
    name: str
    size: int
    chunks: Iterable[bytes]


@dataclass(frozen=True)
class Snapshot:
    size: int
    length: int
    checkpoint: str
    first_public: str
    policy_names: list[str]

    @classmethod
    def take(cls) -> "Snapshot":
        # The head before the policies: a policy is kept before any decision names it.
        head = founding.head()
        names = sorted(PolicyFile.objects.values_list("name", flat=True))
        return cls(head.size, head.length, head.checkpoint, LedgerKey.objects.get(seq=0).public, names)

    def files(self) -> Iterator[File]:
        """An export's files. Each is read as its chunks are taken."""
        yield _whole("ledger.pub", f"{self.first_public}\n".encode())
        yield _whole("ledger.checkpoint", self.checkpoint.encode())
        for name in self.policy_names:
            yield _whole(f"policies/{name}", read_policy_file(name) or b"")
        chunks = (b"\n".join([*lines, b""]) for lines in store.batches(self.size))
        yield File("ledger.jsonl", self.length, chunks)


def read_policy_file(name: str) -> bytes | None:
    content = PolicyFile.objects.filter(name=name).values_list("content", flat=True).first()
    return None if content is None else bytes(content)


def _whole(name: str, content: bytes) -> File:
    return File(name, len(content), [content])
