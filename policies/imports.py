"""`@import` on the server: other stored policies, pinned when the importer is published. Never the disk."""

import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence

from custos.errors import InvalidInput, NotFound
from custos.policy import Policy, load_policy
from custos.policy.document import Document
from custos.policy.format import IMPORT
from custos.policy.policy import possible_hashes
from policies import store
from policies.models import StoredPolicy

Source = tuple[str, bytes]

_EXTENSION = re.compile(r"\.(?:ya?ml|json)$")


class StoredImports:
    """Resolves one text's imports. `base` is the hash of the version that the text was edited from.

    With `replacing`, which holds sources by policy id, every other import stays as the base has it.
    """

    def __init__(
        self, base: str | None = None, *, replacing: Mapping[str, list[Source]] | None = None
    ) -> None:
        #: Files that were published with the base from the command line. They stay with its edits.
        self.files: dict[str, list[Source]] = {}
        self._name = ""
        self._nested: deque[Source] = deque()
        self._pinned: dict[str, list[Source]] = {}
        if not base or not ((version := store.version(base)).file_imports or replacing):
            return
        names = dict(version.imports.values_list("hash", "policy__name"))
        for branch in _branches(version.sources):
            if (reference := branch[0][0]) in version.file_imports:
                self.files[reference] = branch
            elif replacing:
                imported = next((names[each] for each in _hashes(branch) if each in names), "")
                self._pinned[reference] = replacing.get(imported, branch)

    def load(self, source: bytes | str, name: str = "") -> Policy:
        """`name` is the policy's id, where that is known. Problems in `source` itself carry it."""
        self._name = name
        return load_policy(source, name=name or "policy", resolve=self._resolve)

    def _resolve(self, reference: str) -> bytes:
        # An import comes whole, with what it was published with. The loader asks for that next, in order.
        if not self._nested:
            self._nested.extend(
                self.files.get(reference) or self._pinned.get(reference) or self._stored(reference)
            )
        return self._nested.popleft()[1]

    def _stored(self, reference: str) -> list[Source]:
        for name in ids_meant_by(reference):
            if name == self._name:
                raise InvalidInput("a policy can't import itself")
            if current := store.current_hash(name):
                return store.version(current).sources
        raise NotFound("no stored policy has this id, and the server reads no files")


def ids_meant_by(reference: str) -> list[str]:
    """Return the ids of the policies that an `@import` may mean, the closest first."""
    return [reference, _EXTENSION.sub("", reference)] if reference.isprintable() else []


def as_referenced(policy: Policy) -> list[Source]:
    """Its sources, each named as its importer names it and not by a path on someone's machine."""
    return _branch(policy.id, iter(policy.sources))


def import_sizes(policy: Policy) -> list[int]:
    """How many of its sources each of its own imports brings, in order."""
    return [len(branch) for branch in _branches(policy.sources)] if len(policy.sources) > 1 else []


def pinned_hashes(sources: Sequence[Source], files: Collection[str]) -> list[str]:
    """Return the hashes of the stored versions that a policy imports. `files` names its other imports."""
    in_force = StoredPolicy.objects.values_list("current_hash", flat=True)
    pinned: list[str] = []
    for branch in _branches(sources):
        if branch[0][0] not in files:
            # One text may be stored twice: from before references, and since.
            pinned += in_force.filter(current_hash__in=(both := _hashes(branch))) or both
    return pinned


def _hashes(sources: Sequence[Source]) -> tuple[str, str]:
    return possible_hashes([data for _, data in sources])


def references(source: bytes) -> list[str]:
    """What a valid policy file imports, in order."""
    if b"import" not in source and b"\\" not in source:  # Saves parsing most policies a second time.
        return []
    data = Document("", source).read()
    rules = data if isinstance(data, list) else data.get("rules") or ()
    return [entry[IMPORT] for entry in rules if IMPORT in entry]


def _branches(sources: Sequence[Source]) -> list[list[Source]]:
    rest = iter(sources[1:])
    return [_branch(reference, rest) for reference in references(sources[0][1])]


def _branch(name: str, sources: Iterator[Source]) -> list[Source]:
    """The next source and all that it imports."""
    _, data = next(sources)
    return [(name, data), *(source for inner in references(data) for source in _branch(inner, sources))]
