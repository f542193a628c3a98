"""Policy snapshots: files that are named by the SHA-256 of what they hold."""

import re
from collections.abc import Mapping
from hashlib import sha256

from custos.evidence.lines import BadRecord

_NAME = re.compile(r"([0-9a-f]{64})\.\w+")
_LIST_OF_SOURCES = re.compile(rb'\["sha256:[0-9a-f]{64}"(?:,"sha256:[0-9a-f]{64}")+\]')


def check_snapshots(files: Mapping[str, bytes], named: Mapping[str, int]) -> None:
    """Each snapshot must match its name, and each policy in `named` (hash: first record) must be whole."""
    sources: dict[str, list[str]] = {}
    for name in sorted(files):
        if digest := _digest_in(name):
            data = files[name]
            if digest != "sha256:" + sha256(data).hexdigest():
                raise BadRecord("bad_policy", f"policies/{name} was changed: it does not match its hash")
            sources[digest] = _listed_in(data)
    for policy, seq in named.items():
        for needed in policy, *sources.get(policy, ()):
            if needed not in sources:
                name = f"policies/{needed.removeprefix('sha256:')}.*"
                raise BadRecord(
                    "missing_policy", f"a policy's snapshot is missing: {name}, first needed for record {seq}"
                )


def files_of(policy_hash: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """One policy's files that are there: its source, its imports, then the list of them if it has any."""
    names = {_digest_in(name): name for name in files}
    if not policy_hash or policy_hash not in names:
        return {}
    wanted = [*_listed_in(files[names[policy_hash]]), policy_hash]
    return {names[digest]: files[names[digest]] for digest in wanted if digest in names}


def _digest_in(name: str) -> str:
    found = _NAME.fullmatch(name)
    return "sha256:" + found[1] if found else ""


def _listed_in(data: bytes) -> list[str]:
    """A policy with imports is named by the hash of the list of its sources' hashes."""
    return re.findall(r"sha256:\w+", data.decode()) if _LIST_OF_SOURCES.fullmatch(data) else []
