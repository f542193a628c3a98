"""Policy snapshots: files that are named by the SHA-256 of what they hold."""

import re
from collections.abc import Mapping
from hashlib import sha256

from custos.evidence.lines import BadRecord

_NAME = re.compile(r"([0-9a-f]{64})\.\w+")
_LIST_OF_SOURCES = re.compile(rb'[\[\]",\s]*(?:sha256:[0-9a-f]{64}[\[\]",\s]*){2,}')


def check_snapshots(files: Mapping[str, bytes], named: Mapping[str, int]) -> None:
    """Each snapshot must match its name, and each policy in `named` (hash: first record) must be whole."""
    sources: dict[str, list[str]] = {}
    for name in sorted(files):
        if found := _NAME.fullmatch(name):
            data = files[name]
            if sha256(data).hexdigest() != found[1]:
                raise BadRecord("bad_policy", f"policies/{name} was changed: it does not match its hash")
            listed = re.findall(r"sha256:\w+", data.decode()) if _LIST_OF_SOURCES.fullmatch(data) else []
            sources["sha256:" + found[1]] = listed
    for policy, seq in named.items():
        for needed in policy, *sources.get(policy, ()):
            if needed not in sources:
                raise BadRecord(
                    "missing_policy", f"policies/ has no snapshot {needed}, which its policy needs", seq
                )
