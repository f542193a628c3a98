"""Reading stored policies. A hash names one text for ever, so compiled versions are cached."""

from collections.abc import Collection
from functools import lru_cache

from custos.errors import NotFound
from custos.policy import Policy, load_snapshot
from ledger.snapshot import StoredPolicies
from policies.models import PolicyVersion, StoredPolicy

COMPILED_VERSIONS = 1024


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


@lru_cache(maxsize=COMPILED_VERSIONS)
def by_hash(policy_hash: str) -> Policy:
    """Compiled from the files that auditors get, each checked against its hash."""
    return load_snapshot(policy_hash, StoredPolicies([]).get)


def current_hash(name: str) -> str:
    """Empty if there is no such policy."""
    return current_hashes([name]).get(name, "")


def current_hashes(names: Collection[str]) -> dict[str, str]:
    """Of those policies that exist."""
    return dict(StoredPolicy.objects.filter(name__in=names).values_list("name", "current_hash"))


def current(name: str) -> Policy | None:
    policy_hash = current_hash(name)
    return by_hash(policy_hash) if policy_hash else None
