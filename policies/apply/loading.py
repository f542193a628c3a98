"""Loads the policies among a folder's files. An import is looked for in the folder, then on the server."""

import posixpath
import unicodedata
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from custos.errors import InvalidInput, NotFound
from custos.policy import Policy, load_policy
from custos.policy.document import Document
from custos.text import one_line
from policies import store
from policies.imports import ids_meant_by, references


class FolderPolicy(NamedTuple):
    path: str
    policy: Policy
    #: Those of its imports that are files, and not policies named by their id.
    file_imports: list[str]


def load_policies(files: Mapping[str, bytes]) -> list[FolderPolicy]:
    """Return the folder's policies, each after those that it imports."""
    folder = _Folder(files)
    loaded = [folder.load(path) for path in folder.path_of.values()]
    if stray := sorted(files.keys() - folder.path_of.values() - folder.imported):
        raise InvalidInput(
            f"{one_line(stray[0])} has no `id`, and no policy imports it. "
            "Agents and groups belong in agents.yaml and groups.yaml, at the top of the folder"
        )
    # An importer has all the sources of what it imports, and its own.
    return sorted(loaded, key=lambda each: (len(each.policy.sources), each.policy.id))


class _Folder:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files
        self.imported: set[str] = set()
        #: Each policy's file, by its id.
        self.path_of: dict[str, str] = {}
        for path, source in files.items():
            data = Document(path, source).read()
            name = data.get("id", data.get("name")) if isinstance(data, dict) else None
            if name is not None and (first := self.path_of.setdefault(str(name), path)) != path:
                raise InvalidInput(one_line(f"both {first} and {path} have the id {name}; keep one"))

    def load(self, path: str) -> FolderPolicy:
        imports = self._imports(path)
        policy = load_policy(self.files[path], name=path, resolve=lambda _: next(imports))
        files = [
            reference
            for reference in references(self.files[path])
            if (found := self._find(reference, path))
            and found not in map(self.path_of.get, ids_meant_by(reference))
        ]
        return FolderPolicy(path, policy, files)

    def _imports(self, path: str, *importers: str) -> Iterator[bytes]:
        """Yield all that a file imports, as the loader asks for it. By then it has checked the file."""
        for reference in references(self.files[path]):
            if found := self._find(reference, path):
                if found in (path, *importers):
                    raise InvalidInput(f"that makes an import cycle, which leads back to {found}")
                self.imported.add(found)
                yield self.files[found]
                yield from self._imports(found, path, *importers)
            elif stored := next(filter(None, map(store.current_hash, ids_meant_by(reference))), ""):
                yield from (source for _, source in store.version(stored).sources)
            else:
                raise NotFound("it is neither a YAML or JSON file in the folder, nor the id of a policy")

    def _find(self, reference: str, importer: str) -> str | None:
        path = posixpath.join(posixpath.dirname(importer), unicodedata.normalize("NFC", reference))
        if (path := posixpath.normpath(path)) in self.files:
            return path
        return next(filter(None, map(self.path_of.get, ids_meant_by(reference))), None)
