"""An admin's unpublished text. Nothing here changes what agents may do, except `publish`."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from django.db.models import QuerySet

from accounts.permissions import Actor, require_role
from custos.errors import Conflict, InvalidInput, TooLarge
from custos.policy import MAX_POLICY_BYTES, Policy, PolicyError, starters
from custos.policy.document import Document
from custos.policy.problems import Fault
from custos.protocol.canonical import sha256
from custos_base.db import write
from policies import actions, checks, splicing, store
from policies.imports import StoredImports
from policies.models import Draft, PolicyVersion
from policies.source_text import as_text

EMPTY = "version: 1\nid: new\ndefault: deny\n\n# In order: the first rule that matches decides.\nrules: []\n"


@dataclass
class Edit:
    """The text of the policy `name`, edited from the version `base` (empty for a new policy)."""

    name: str
    text: str
    base: str

    @cached_property
    def version(self) -> PolicyVersion | None:
        version = store.version(self.base) if self.base else None
        if version and version.policy.name != self.name:
            raise InvalidInput("this edit began from a version of another policy")
        return version

    @cached_property
    def is_changed(self) -> bool:
        return self.version is None or self.text != as_text(self.version.source)

    @cached_property
    def source(self) -> bytes:
        """Untouched text keeps the bytes that it had, with any byte-order mark and CRLF."""
        return self.version.source if self.version and not self.is_changed else self.text.encode()

    @property
    def digest(self) -> str:
        return _digest(self.source)

    @cached_property
    def policy(self) -> Policy:
        """Raises PolicyError."""
        policy = StoredImports(self.base).load(self.source, self.name)
        if policy.id != self.name:
            key = "name" if policy.format == "cascade" else "id"
            hint = f"write `{key}: {self.name}`; another {key} makes another policy, under New policy"
            fault = Fault(f"this page edits `{self.name}`, not `{policy.id}`", hint, (key,))
            raise PolicyError([Document(self.name, self.source).problem(fault)])
        return policy


def resume(name: str, *, by: Actor) -> Edit:
    """Return the admin's draft, or else the current version."""
    if draft := _own(name, by).first():
        return Edit(name, as_text(bytes(draft.source)), draft.base_hash)
    version = store.version(store.named(name).current_hash)
    return Edit(name, as_text(version.source), version.hash)


def begin(name: str, starter: str, *, text: str = EMPTY, by: Actor) -> None:
    """Draft a new policy, from a starter or else from `text`."""
    checks.require_usable_name(name)
    if store.current_hash(name) or _own(name, by).exists():
        raise Conflict("a policy with this id exists already")
    save(Edit(name, splicing.with_id(starters().get(starter, text), name), ""), by=by)


def save(edit: Edit, *, by: Actor, seen: str | None = None) -> None:
    """Keep the text, valid or not. Text that equals its base is no draft.

    `seen` is the `digest` of the text that this tab last loaded or saved. Raises Conflict if another tab has
    saved something else since.
    """
    checks.require_usable_name(edit.name)
    if len(edit.source) > MAX_POLICY_BYTES:
        raise TooLarge("a policy can be 1 MiB at most")
    with write():
        _require_seen(edit.name, by, seen, edit.digest)
        if edit.is_changed:
            Draft.objects.update_or_create(
                name=edit.name, author=str(by), defaults={"source": edit.source, "base_hash": edit.base}
            )
        else:
            _own(edit.name, by).delete()


def discard(name: str, *, by: Actor, seen: str | None = None) -> None:
    with write():
        _require_seen(name, by, seen)
        _own(name, by).delete()


def publish(
    edit: Edit, *, by: Actor, note: str, seen: str | None = None, with_importers: bool = False
) -> bool:
    """Publish the text and say whether anything changed. It is saved first, so a refusal loses nothing."""
    save(edit, by=by, seen=seen)
    files = edit.version.file_imports if edit.version else ()
    _, changed = actions.publish_loaded(
        edit.policy, by=by, note=note, base=edit.base, files=files, with_importers=with_importers
    )
    with suppress(Conflict):  # another tab has begun the next draft
        discard(edit.name, by=by, seen=edit.digest)
    return changed


def _digest(source: bytes) -> str:
    return sha256(as_text(source).encode())


def _own(name: str, by: Actor) -> QuerySet[Draft]:
    require_role(by, "admin")
    return Draft.objects.filter(name=name, author=str(by))


def _require_seen(name: str, by: Actor, seen: str | None, same: str = "") -> None:
    # The row's lock puts two tabs' saves in order.
    draft = _own(name, by).select_for_update().first()
    if draft and seen is not None and _digest(bytes(draft.source)) not in (seen, same):
        raise Conflict("you have changed this draft in another tab", code="draft_changed")
