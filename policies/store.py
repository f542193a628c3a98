"""Reading stored policies. A hash names one text for ever, so compiled versions are cached."""

from collections.abc import Sequence
from functools import lru_cache

from custos.errors import NotFound
from custos.policy import Policy, load_policy
from policies.models import PolicyVersion, StoredPolicy

COMPILED_VERSIONS = 1024


def compile_sources(sources: Sequence[tuple[str, bytes]]) -> Policy:
    """The policy whose `sources` these are."""
    (name, source), *imports = sources
    return load_policy(source, name=name, resolve=dict(imports).__getitem__)


def version(policy_hash: str) -> PolicyVersion:
    found = PolicyVersion.objects.select_related("policy").filter(hash=policy_hash).first()
    if found is None:
        raise NotFound("no policy version has this hash")
    return found


@lru_cache(maxsize=COMPILED_VERSIONS)
def by_hash(policy_hash: str) -> Policy:
    return compile_sources(version(policy_hash).sources)


def current_hash(name: str) -> str:
    """Empty if there is no such policy."""
    return StoredPolicy.objects.filter(name=name).values_list("current_hash", flat=True).first() or ""


def current(name: str) -> Policy | None:
    policy_hash = current_hash(name)
    return by_hash(policy_hash) if policy_hash else None
