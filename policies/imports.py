"""`@import` on the server: other stored policies, pinned when the importer is published. Never the disk."""

import re

from custos.errors import NotFound
from custos.policy import Policy, load_policy
from policies import store

_EXTENSION = re.compile(r"\.(?:ya?ml|json)$")


class StoredImports:
    """Resolves one text's imports. `base` is the hash of the version that the text was edited from."""

    def __init__(self, base: str | None = None) -> None:
        #: Files that were published with the base from the command line. They stay with its edits.
        self.files: dict[str, bytes] = {}
        self._pinned: dict[str, bytes] = {}
        if base:
            version = store.version(base)
            self.files = {name: data for name, data in version.sources[1:] if name in version.file_imports}

    def load(self, source: bytes | str, name: str = "policy") -> Policy:
        return load_policy(source, name=name, resolve=self._resolve)

    def _resolve(self, name: str) -> bytes:
        if name in self.files:
            return self.files[name]
        if name in self._pinned:
            return self._pinned[name]
        policy_hash = store.current_hash(name) or store.current_hash(_EXTENSION.sub("", name))
        if not policy_hash:
            raise NotFound("no stored policy has this id, and the server reads no files")
        (_, source), *own_imports = store.version(policy_hash).sources
        # An imported policy comes as it is in force, with the imports that it was published with.
        self._pinned = dict(own_imports) | self._pinned
        return source
