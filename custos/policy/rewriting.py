"""What `set` and `unset` do to arguments. The caller's own are never changed."""

from copy import deepcopy
from typing import Any

from custos.policy.facts import Path
from custos.policy.model import Rule

_REMOVE = object()


class NotRewritable(Exception):
    """A path runs through something that is no mapping."""


def rewritten_args(rule: Rule, args: dict[str, Any]) -> dict[str, Any]:
    # Each value is copied, or a tool that changed its arguments would change the policy.
    changes = [(path, deepcopy(value)) for path, value in rule.set] + [(path, _REMOVE) for path in rule.unset]
    for path, value in changes:
        args = _changed(args, path, 1, value)
    return args


def _changed(parent: Any, path: Path, depth: int, value: Any) -> Any:
    if parent is None and value is _REMOVE:
        return None
    if parent is not None and not isinstance(parent, dict):
        raise NotRewritable(f"{'.'.join(path[:depth])}: expected a mapping")
    copy, key = dict(parent or {}), path[depth]
    if value is _REMOVE and key not in copy:
        return parent
    if depth + 1 < len(path):
        child = _changed(copy.get(key), path, depth + 1, value)
        if child is copy.get(key):
            return parent
        copy[key] = child
    elif value is _REMOVE:
        del copy[key]
    else:
        copy[key] = value
    return copy
