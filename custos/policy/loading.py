"""From source files to a `Policy`: either format, with its imports."""

import os
from collections.abc import Callable
from typing import Any, get_args

import msgspec

from custos.call import RISKS
from custos.errors import CustosError, InvalidInput
from custos.policy import cascade, references
from custos.policy.conditions import AnyOf
from custos.policy.document import MAX_POLICY_BYTES, Document
from custos.policy.format import IMPORT, POLICY, inherit_terms
from custos.policy.model import ApprovalTerms, Limit, OnTaint, Rule, Tool
from custos.policy.policy import REFERENCES_MARK, Policy
from custos.policy.problems import Fault, Place, PolicyError, Problem, Refused, quoted, refuse
from custos.protocol.answers import Redaction
from custos.protocol.canonical import sha256

MAX_SOURCES = 100

#: Given an `@import`'s text and the importing document, the imported one.
Importer = Callable[[str, Document], Document]


def load_policy(
    source: bytes | str, *, name: str = "policy", resolve: Callable[[str], bytes] | None = None
) -> Policy:
    """Load a policy's text. `resolve` gives the text of an `@import`; nothing is read from disk."""

    def importer(reference: str, _: Document) -> Document:
        if resolve is None:
            raise InvalidInput("imports need a policy file or the server")
        return Document(reference, resolve(reference))

    data = source.encode(errors="surrogatepass") if isinstance(source, str) else bytes(source)
    return _Loader(importer).policy(Document(name, data))


def load_policy_file(path: str | os.PathLike[str]) -> Policy:
    """Load a file. Each `@import` is relative to the file that holds it."""

    def read(name: str) -> Document:
        with open(name, "rb") as file:
            return Document(name, file.read(MAX_POLICY_BYTES + 1))

    def importer(reference: str, parent: Document) -> Document:
        return read(os.path.join(os.path.dirname(parent.name), reference))

    try:
        document = read(os.fspath(path))
    except OSError as error:
        problem = Problem(
            f"the policy can't be read: {error.strerror}", 1, 1, "check the path", os.fspath(path)
        )
        raise PolicyError([problem]) from None
    return _Loader(importer, identity=os.path.realpath).policy(document)


def policy_from_dict(data: dict[str, Any]) -> Policy:
    """Load a policy that a program built. Its source is its JSON, with keys in the order given."""
    try:
        return load_policy(msgspec.json.encode(data))
    except (TypeError, UnicodeEncodeError, RecursionError) as error:
        raise PolicyError(
            [Problem(f"the policy is not JSON: {error}", hint="use JSON's types only")]
        ) from None


def load_snapshot(hash: str, read: Callable[[str], bytes | None]) -> Policy:
    """Rebuild the policy with this hash from the files of `Policy.snapshot`, checking each one."""

    def stored(digest: str) -> Document:
        name = digest.removeprefix("sha256:")
        for extension in ("yaml", "json", "yml") if name.isalnum() else ():
            source = read(f"{name}.{extension}")
            if source is not None and sha256(source) == digest:
                return Document(f"{name}.{extension}", source)
        raise PolicyError([Problem("the snapshot is missing or was changed", source=digest)])

    first = stored(hash)
    try:
        listed = msgspec.json.decode(first.source, type=list[str])
        first = stored(listed[0] if listed else "")
    except msgspec.DecodeError:
        listed = []
    digests = iter(listed[1:])
    # Imports come in the order in which they were read, and equal files need not be a cycle.
    loader = _Loader(lambda *_: stored(next(digests, "")), identity=lambda _: object())
    policy = loader.policy(first, references_as_text=sha256(REFERENCES_MARK) not in listed)
    if policy.hash != hash:
        raise PolicyError([Problem("the snapshot lists other files than the policy imports", source=hash)])
    return policy


class _Loader:
    def __init__(self, importer: Importer, identity: Callable[[str], object] = str) -> None:
        self.importer = importer
        self.identity = identity
        self.documents: list[Document] = []
        self.expanded_size = 0
        self.is_cascade = False
        self.rules: dict[str, Rule] = {}
        self.limits: dict[str, Limit] = {}
        self.files: list[dict[str, Any]] = []

    def policy(self, document: Document, *, references_as_text: bool = False) -> Policy:
        with references.reading(as_text=references_as_text) as reading:
            top = self.include(document, (), {})
        settings: dict[str, Any] = {key: top[key] for key in ("description", "mode", "tests") if key in top}
        if self.is_cascade:
            settings |= {key: top[key] for key in cascade.SETTINGS if key in top}
            settings |= {"id": top.get("name", "default"), "format": "cascade", "default": "allow"}
        else:
            settings |= {key: top[key] for key in ("id", "default") if key in top}
            # Where files disagree on a program, the importer has the last word.
            settings["programs"] = dict(
                pair for file in self.files[::-1] for pair in file.get("programs", ())
            )
            settings |= {"redact": self.redaction()} | self.trust() | _engine(document, top)
        return Policy(
            sources=tuple((document.name, document.source) for document in self.documents),
            rules=tuple(self.rules.values()),
            limits=tuple(self.limits.values()),
            has_references=bool(reading.met) and not references_as_text,
            references_as_text=tuple(dict.fromkeys(reading.met)) if references_as_text else (),
            approval=ApprovalTerms(**top.get("approval", {})),
            **settings,
        )

    def trust(self) -> dict[str, Any]:
        """An import's `tools:` follow the importer's, and the strictest setting of any file holds."""
        files = self.files
        tools = tuple(
            Tool(name, trusted=entry.pop("output", None) == "trusted", **entry)
            for file in files
            for name, entry in file.get("tools", ())
        )
        tainting = tuple(file["taints_when"] for file in files if "taints_when" in file)
        return {
            "tools": tools,
            "taints_when": AnyOf(tainting) if tainting else None,
            "tracks_trust": any("tools" in file for file in files),
            "approval_from": min((file.get("approval_from", "critical") for file in files), key=RISKS.index),
            "on_taint": self.on_taint(),
        }

    def redaction(self) -> Redaction | None:
        """Whatever any of the files masks is masked."""
        asked = [file["redact"] for file in self.files if "redact" in file]
        credentials = any(each.credentials for each in asked)
        patterns = tuple(dict.fromkeys(pattern for each in asked for pattern in each.patterns))
        return Redaction(credentials, patterns) if credentials or patterns else None

    def on_taint(self) -> OnTaint:
        """The risk table is off only if the policy says so, and no import relies on the table."""
        top, *imports = self.files
        with_a_say = [top, *(file for file in imports if file.keys() & {"tools", "on_taint"})]
        settings = (file.get("on_taint", "needs_approval") for file in with_a_say)
        return max(settings, key=get_args(OnTaint).index)

    def include(
        self, document: Document, importers: tuple[object, ...], terms: dict[str, Any]
    ) -> dict[str, Any]:
        source = len(self.documents)
        self.documents.append(document)
        file, at = self.read(document, is_import=bool(importers))
        self.files.append(file)
        try:
            terms = inherit_terms(terms, file.get("approval", {}))
        except Refused as refused:
            raise document.error(*refused.faults) from None
        for number, entry in enumerate(file.get("limits", ())):
            limit = Limit(**entry, source=source, place=("limits", number))
            known = self.limits.setdefault(limit.id, limit)
            if known is not limit:
                hint = f"it is first used in {self.documents[known.source].name}; rename one"
                raise document.error(
                    Fault(f"duplicate limit id {quoted(limit.id)}", hint, (*limit.place, "id"))
                )
        importers = (*importers, self.identity(document.name))
        for number, entry in enumerate(file.get("rules", ())):
            try:
                if IMPORT in entry:
                    self.include(self.fetch(entry[IMPORT], document, importers), importers, terms)
                else:
                    self.add(entry, terms, source, (*at, number))
            except Refused as refused:
                raise document.error(*refused.under(*at, number)) from None
        return file

    def read(self, document: Document, *, is_import: bool) -> tuple[dict[str, Any], Place]:
        """A file's keys, and the place of its rules. An import may be a bare list of rules."""
        data = document.read()
        self.expanded_size += max(len(document.source), document.expanded_size)
        if self.expanded_size > MAX_POLICY_BYTES:
            raise document.error(Fault("with its imports the policy is larger than 1 MiB", "import less"))
        is_bare = is_import and isinstance(data, list)
        data = {"rules": data} if is_bare else data
        if not isinstance(data, dict) or not data:
            raise document.error(Fault("expected a policy", "start with `version: 1`, `id:` and `rules:`"))
        if not is_import:
            self.is_cascade = cascade.is_cascade(data)
        try:
            file = (cascade.POLICY if self.is_cascade else POLICY).read(data)
        except Refused as refused:
            faults = [Fault(f.message, f.hint, f.place[is_bare:], f.on_key) for f in refused.faults]
            raise document.error(*faults) from None
        if is_import and file.keys() & {"cedar", "opa"}:
            raise document.error(Fault("a Cedar or OPA policy can't be imported", "import a file of rules"))
        return file, () if is_bare else ("rules",)

    def fetch(self, reference: str, parent: Document, importers: tuple[object, ...]) -> Document:
        if len(self.documents) >= MAX_SOURCES:
            raise refuse(f"a policy may have {MAX_SOURCES} files at most", "merge some", IMPORT)
        try:
            document = self.importer(reference, parent)
        except (OSError, LookupError, CustosError) as error:
            cause = (
                "not found" if isinstance(error, LookupError) else getattr(error, "strerror", None) or error
            )
            raise refuse(
                f"{quoted(reference)} can't be imported: {cause}", "check the name", IMPORT
            ) from None
        if self.identity(document.name) in importers:
            raise refuse(f"import cycle: {quoted(reference)} leads back here", "remove one import", IMPORT)
        return document

    def add(self, entry: dict[str, Any], terms: dict[str, Any], source: int, place: Place) -> None:
        name = entry["id"] = entry["id"] or f"rule-{len(self.rules) + 1}"
        if name in self.rules:
            first = self.documents[self.rules[name].source].name
            raise refuse(
                f"duplicate rule id {quoted(name)}", f"it is first used in {first}; rename one", "id"
            )
        terms = inherit_terms(terms, entry.pop("approval", {}))
        holds = entry["decision"] == "needs_approval" or (terms and entry["decision"] == "allow")
        approval = ApprovalTerms(**terms) if holds else None
        self.rules[name] = Rule(**entry, approval=approval, source=source, place=place)


def _engine(document: Document, top: dict[str, Any]) -> dict[str, Any]:
    given = [key for key in top if key in ("rules", "cedar", "opa")]
    try:
        if len(given) > 1:
            raise refuse(f"a policy with `{given[0]}` can't have this too", "keep one of them", given[1])
        if given in (["cedar"], ["opa"]) and top.get("on_taint") == "rules":
            raise refuse("Cedar and OPA are not told the taint", "use `needs_approval` or `deny`", "on_taint")
        if given == ["cedar"]:
            from custos.policy.cedar import Cedar

            return {"engine": "cedar", "external_engine": Cedar(top["cedar"], top.get("default", "deny"))}
        if given == ["opa"]:
            from custos.policy.opa import Opa

            if top.get("default", "deny") != "deny":
                raise refuse(
                    "without an answer from OPA a call is denied", "set the default in Rego", "default"
                )
            return {"engine": "opa", "external_engine": Opa(**top["opa"])}
    except Refused as refused:
        raise document.error(*refused.faults) from None
    return {}
