"""The `ledger.archive` record, with which a server or a local gate moves records to another file."""

from typing import Annotated

from msgspec import Meta, Struct, convert

from custos.evidence.keyring import detail_of
from custos.evidence.lines import BadRecord, parse
from custos.evidence.sealing import ARCHIVE


class Archived(Struct, frozen=True):
    """The `detail` of a `ledger.archive` record: the records from `start` up to `stop` went into `file`.

    The other fields are of all records below `stop`, and are what a verifier needs to go on without them.
    """

    start: int
    stop: Annotated[int, Meta(ge=1, le=2**62)]
    file: str
    file_hash: str
    latest: str
    last_hash: str
    frontier: str
    rotations: list[str]
    gaps: list[str]
    #: The line of the last attestation, which says whether a gate was watching where the rest begins.
    attestation: str = ""

    @property
    def is_local(self) -> bool:
        """Whether a local gate rolled over. Its file holds bare lines, and has no `file_hash`."""
        return self.file.endswith(".jsonl")

    @classmethod
    def read(cls, line: bytes) -> "Archived":
        try:
            return convert(detail_of(parse(line), ARCHIVE), cls)
        except (ValueError, BadRecord):
            raise BadRecord("bad_archive", "the record of what was archived can't be read") from None
