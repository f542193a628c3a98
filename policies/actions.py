"""Every change to a stored policy. Each records its event in the same transaction."""

from collections.abc import Collection

import msgspec

from custos.errors import Conflict, InvalidInput
from custos.evidence.records import admin_event
from custos.policy import Policy
from custos_base.db import write
from ledger.recording import keep_policy, record
from policies import checks, store
from policies.imports import StoredImports, as_referenced, references
from policies.models import PolicyVersion, Publication, StoredPolicy

MAX_KEEP_DAYS = 365


def publish(
    source: bytes | str, *, by: str, note: str = "", base: str | None = None
) -> tuple[PolicyVersion, bool]:
    """Make `source` its policy's current version, and say whether that changed anything.

    With `base` (the hash that the edit began from; empty for a new policy), raises Conflict if someone
    else has published since. Imports are other stored policies.
    """
    imports = StoredImports(base)
    return publish_loaded(imports.load(source), by=by, note=note, base=base, files=imports.files)


def publish_from_files(policy: Policy, *, by: str, note: str = "") -> tuple[PolicyVersion, bool]:
    """`publish`, for a policy loaded from a file. The files that it imports are stored with the version."""
    return publish_loaded(policy, by=by, note=note, files=references(policy.sources[0][1]))


def publish_loaded(
    policy: Policy, *, by: str, note: str = "", base: str | None = None, files: Collection[str] = ()
) -> tuple[PolicyVersion, bool]:
    checks.require_usable_name(policy.id)
    checks.require_usable_note(note)
    checks.require_passing_tests(policy)
    sources = as_referenced(policy)
    contents = {
        "packed_sources": msgspec.msgpack.encode(sources),
        "file_imports": [name for name, _ in sources[1:] if name in files],
    }
    with write():
        StoredPolicy.objects.get_or_create(name=policy.id)
        stored = _locked(policy.id)
        version, _ = PolicyVersion.objects.get_or_create(hash=policy.hash, policy=stored, defaults=contents)
        changed = _make_current(stored, policy.hash, by=by, note=note, base=base, rollback=False)
        if changed:
            keep_policy(policy.snapshot())
    return version, changed


def roll_back(policy_hash: str, *, by: str, note: str = "", base: str | None = None) -> bool:
    """Make an earlier version current again, with the imports that it had. False if it already is."""
    checks.require_usable_note(note)
    name = store.version(policy_hash).policy.name
    store.by_hash(policy_hash)  # A version that no longer loads here would deny every call.
    with write():
        return _make_current(_locked(name), policy_hash, by=by, note=note, base=base, rollback=True)


def set_input_log(name: str, days: int | None, *, by: str) -> None:
    """Keep whole calls under this policy for so many days, or with None keep none."""
    if days is not None and not 1 <= days <= MAX_KEEP_DAYS:
        raise InvalidInput(f"inputs can be kept for 1 to {MAX_KEEP_DAYS} days")
    with write():
        stored = _locked(name)
        if stored.keep_inputs_days != days:
            previous, stored.keep_inputs_days = stored.keep_inputs_days, days
            stored.save(update_fields=["keep_inputs_days"])
            record(admin_event("policy.input_log", by=by, subject=name, days=days, previous_days=previous))


def _locked(name: str) -> StoredPolicy:
    return StoredPolicy.objects.select_for_update().get(pk=store.named(name).pk)


def _make_current(
    stored: StoredPolicy, policy_hash: str, *, by: str, note: str, base: str | None, rollback: bool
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
        policy=stored, hash=policy_hash, previous_hash=previous, rollback=rollback, by=by, note=note
    )
    action = "policy.rollback" if rollback else "policy.publish"
    record(admin_event(action, by=by, subject=stored.name, hash=policy_hash, previous_hash=previous or None))
    return True
