"""The policies that import a stored policy, and what they would become with a new version of it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.db.models import F

from custos.policy import Policy, PolicyError
from policies import store
from policies.imports import Source, StoredImports
from policies.models import PolicyVersion


class ImportGraph:
    """Which policy imports which, among the versions in force."""

    def __init__(self) -> None:
        pins = PolicyVersion.imports.through.objects.filter(
            from_policyversion__hash=F("from_policyversion__policy__current_hash")
        ).values_list(
            "from_policyversion__policy__name",
            "to_policyversion__policy__name",
            "to_policyversion__hash",
            "to_policyversion__policy__current_hash",
        )
        self._importers: dict[str, list[str]] = defaultdict(list)
        behind = []
        for importer, imported, pinned, current in sorted(pins):
            self._importers[imported].append(importer)
            if pinned != current:
                behind.append((importer, imported))
        #: For each policy that is behind, the policies of which it holds an older version, at any depth.
        self.outdated: dict[str, list[str]] = {}
        for importer, imported in behind:
            for name in (importer, *self.importers(importer)):
                if imported not in self.outdated.setdefault(name, []):
                    self.outdated[name].append(imported)

    def importers(self, name: str) -> list[str]:
        """Return all that import this policy, at any depth. Each comes after those that it imports."""
        seen, order = {name}, list[str]()

        def visit(imported: str) -> None:
            for importer in reversed(self._importers.get(imported, ())):
                if importer not in seen:
                    seen.add(importer)
                    visit(importer)
                    order.append(importer)

        visit(name)
        return order[::-1]

    def left_behind(self, name: str) -> list[str]:
        """Return the importers that hold an older version of this policy."""
        return [other for other in self.importers(name) if name in self.outdated.get(other, ())]


class Rebuilt(NamedTuple):
    """An importer's version in force, and that text loaded with the new import, or why it does not load."""

    version: PolicyVersion
    policy: Policy | PolicyError


def rebuild(name: str, sources: Sequence[Source]) -> Iterator[Rebuilt]:
    """Load each importer as if `sources` were the policy `name`. Its other imports stay as they are."""
    changed = {name: list(sources)}
    for importer in ImportGraph().importers(name):
        version = store.version(store.current_hash(importer))
        try:
            policy = StoredImports(version.hash, replacing=changed).load(version.source, importer)
        except PolicyError as error:
            yield Rebuilt(version, error)
        else:
            changed[importer] = list(policy.sources)
            yield Rebuilt(version, policy)
