"""Reading stored policies. A hash names one text for ever, so compiled versions are cached."""

import threading
from collections import OrderedDict
from collections.abc import Collection

from custos.errors import NotFound
from custos.policy import Policy, load_snapshot
from ledger.snapshot import StoredPolicies
from policies.models import PolicyVersion, StoredPolicy

COMPILED_VERSIONS = 1024
#: The version in force, and room for a few that pages or earlier calls refer to.
COMPILED_PER_POLICY = 3

#: By hash, the least recently used first.
_compiled: OrderedDict[str, Policy] = OrderedDict()
_lock = threading.Lock()


def named(name: str) -> StoredPolicy:
    found = StoredPolicy.objects.filter(name=name).first()
    if found is None:
        raise NotFound(f"there is no policy {name!r}")
    return found


def version(policy_hash: str) -> PolicyVersion:
    found = PolicyVersion.objects.select_related("policy").filter(hash=policy_hash).first()
    if found is None:
        raise NotFound("no policy version has this hash")
    return found


def by_hash(policy_hash: str) -> Policy:
    """Return a version, compiled from the files that auditors get, each checked against its hash."""
    with _lock:
        if policy := _compiled.get(policy_hash):
            _compiled.move_to_end(policy_hash)
            return policy
    policy = load_snapshot(policy_hash, StoredPolicies([]).get)
    with _lock:
        _compiled[policy_hash] = policy
        versions = [key for key, other in _compiled.items() if other.id == policy.id]
        for key in {*versions[:-COMPILED_PER_POLICY], *list(_compiled)[:-COMPILED_VERSIONS]}:
            del _compiled[key]
    return policy


def current_hash(name: str) -> str:
    """Empty if there is no such policy."""
    return current_hashes([name]).get(name, "")


def current_hashes(names: Collection[str]) -> dict[str, str]:
    """Of those policies that exist."""
    return dict(StoredPolicy.objects.filter(name__in=names).values_list("name", "current_hash"))


def current(name: str) -> Policy | None:
    policy_hash = current_hash(name)
    return by_hash(policy_hash) if policy_hash else None
