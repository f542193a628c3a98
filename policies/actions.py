"""Every change to a stored policy. Each needs an admin, and records its event in the same transaction."""

from collections.abc import Collection

import msgspec

from accounts.permissions import Actor, change_event, require_role, require_scope
from custos.errors import Conflict, InvalidInput
from custos.policy import Policy
from custos_base.db import write
from ledger.recording import keep_policy, record
from policies import checks, importers, inputs, store
from policies.imports import StoredImports, as_referenced, pinned_hashes
from policies.models import MAX_NOTE, PolicyVersion, Publication, StoredPolicy

MAX_KEEP_DAYS = 365


def publish(
    source: bytes | str, *, by: Actor, note: str = "", base: str | None = None, with_importers: bool = False
) -> tuple[PolicyVersion, bool]:
    """Make `source` its policy's current version, and say whether that changed anything.

    With `base` (the hash that the edit began from; empty for a new policy), raises Conflict if someone
    else has published since. Imports are other stored policies. `with_importers` also republishes the
    policies that import this one: all of them with it, or nothing.
    """
    require_role(by, "admin")
    imports = StoredImports(base)
    policy = imports.load(source)
    return publish_loaded(
        policy, by=by, note=note, base=base, files=imports.files, with_importers=with_importers
    )


def publish_loaded(
    policy: Policy,
    *,
    by: Actor,
    note: str = "",
    base: str | None = None,
    files: Collection[str] = (),
    with_importers: bool = False,
) -> tuple[PolicyVersion, bool]:
    """`publish`, for a loaded policy. `files` names its imports that are files, and not stored policies."""
    require_role(by, "admin")
    checks.require_usable_name(policy.id)
    checks.require_usable_note(note)
    checks.require_passing_tests(policy)
    rebuilt = _rebuilt_importers(policy) if with_importers else []
    with write():
        version, changed = publish_checked(policy, files, by=by, note=note, base=base)
        for old, new in rebuilt:
            why = f"Takes up the version of {policy.id} in force"[:MAX_NOTE]
            changed |= publish_checked(new, old.file_imports, by=by, note=why, base=old.hash)[1]
    return version, changed


def republish_importers(name: str, *, by: Actor) -> bool:
    """Have every importer take up this policy's version in force. False if all have it already."""
    require_role(by, "admin")
    current = store.named(name).current_hash
    return publish_loaded(store.by_hash(current), by=by, base=current, with_importers=True)[1]


def _rebuilt_importers(policy: Policy) -> list[tuple[PolicyVersion, Policy]]:
    found = []
    for version, rebuilt in importers.rebuild(policy.id, policy.sources):
        if isinstance(rebuilt, Policy) and not checks.importer_problems(rebuilt):
            found.append((version, rebuilt))
        else:
            cause = checks.importer_problems(rebuilt)[0]
            message = f"{version.policy.name}, which imports {policy.id}, can't take it up: {cause}"
            raise InvalidInput(message, code="importer_breaks")
    return found


def publish_checked(
    policy: Policy, files: Collection[str], *, by: Actor, note: str, base: str | None
) -> tuple[PolicyVersion, bool]:
    """Publish a policy whose name, note and tests have been checked, inside the caller's transaction."""
    require_role(by, "admin")
    require_scope(by, f"policies/{policy.id}")
    sources = as_referenced(policy)
    contents = {
        "packed_sources": msgspec.msgpack.encode(sources),
        "file_imports": [name for name, _ in sources[1:] if name in files],
    }
    StoredPolicy.objects.get_or_create(name=policy.id)
    stored = _locked(policy.id)
    version, is_new = PolicyVersion.objects.get_or_create(hash=policy.hash, policy=stored, defaults=contents)
    if is_new and len(sources) > 1:
        version.imports.set(PolicyVersion.objects.filter(hash__in=pinned_hashes(sources, files)))
    changed = _make_current(stored, policy.hash, by=by, note=note, base=base, rollback=False)
    if changed:
        keep_policy(policy.snapshot())
    return version, changed


def roll_back(policy_hash: str, *, by: Actor, note: str = "", base: str | None = None) -> bool:
    """Make an earlier version current again, with the imports that it had. False if it already is."""
    require_role(by, "admin")
    checks.require_usable_note(note)
    name = store.version(policy_hash).policy.name
    store.by_hash(policy_hash)  # A version that no longer loads here would deny every call.
    with write():
        return _make_current(_locked(name), policy_hash, by=by, note=note, base=base, rollback=True)


def set_input_log(name: str, days: int | None, *, by: Actor) -> None:
    """Keep whole calls under this policy for so many days, or with None keep none."""
    require_role(by, "admin")
    if days is not None and not 1 <= days <= MAX_KEEP_DAYS:
        raise InvalidInput(f"inputs can be kept for 1 to {MAX_KEEP_DAYS} days")
    # What is out of reach must be gone before a longer period could bring it back.
    inputs.erase_expired_of(name)
    with write():
        stored = _locked(name)
        if stored.keep_inputs_days != days:
            previous, stored.keep_inputs_days = stored.keep_inputs_days, days
            stored.save(update_fields=["keep_inputs_days"])
            record(change_event("policy.input_log", by=by, subject=name, days=days, previous_days=previous))


def _locked(name: str) -> StoredPolicy:
    return StoredPolicy.objects.select_for_update().get(pk=store.named(name).pk)


def _make_current(
    stored: StoredPolicy, policy_hash: str, *, by: Actor, note: str, base: str | None, rollback: bool
) -> bool:
    previous = stored.current_hash
    if previous == policy_hash:
        return False
    # Two admins began from one version: the row's lock puts them in order, and the second is refused.
    if base is not None and base != previous:
        last = stored.history.order_by("pk").last()
        who = last.by if last else "someone"
        raise Conflict(f"{who} has published {stored.name!r} meanwhile", code="stale_base")
    stored.current_hash = policy_hash
    stored.save(update_fields=["current_hash"])
    Publication.objects.create(
        policy=stored, hash=policy_hash, previous_hash=previous, rollback=rollback, by=str(by), note=note
    )
    action = "policy.rollback" if rollback else "policy.publish"
    record(change_event(action, by=by, subject=stored.name, hash=policy_hash, previous_hash=previous or None))
    return True
