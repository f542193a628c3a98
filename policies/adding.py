"""Adding a rule to a draft."""

import re
from itertools import count
from typing import Any

from django.utils.text import slugify

from custos.errors import InvalidInput
from custos.policy import Policy, PolicyError
from custos.policy.references import texts_in
from policies import entries
from policies.drafts import Edit
from policies.imports import import_sizes

MAX_MADE_UP_ID = 60


def takes_rules(policy: Policy) -> bool:
    return policy.engine == "native" and policy.format == "custos"


def require_own_format(edit: Edit) -> None:
    """Raise InvalidInput unless the text loads, and has rules that the forms can work on."""
    try:
        policy = edit.policy
    except PolicyError:
        raise InvalidInput("Fix the errors in the text first.") from None
    if not takes_rules(policy):
        raise InvalidInput("Rules can be added only to a policy in Custos's own format.")


def add(edit: Edit, rule: dict[str, Any], *, before: str = "") -> Edit:
    """Return `edit` with `rule` ahead of the rule whose id is `before`, or last."""
    require_own_format(edit)
    return entries.insert(edit, "rules", rule, position(edit.policy, before))


def places(policy: Policy) -> dict[str, int]:
    """The rules that a new one can go just ahead of, each with that index of the policy's own `rules:`.

    An import can't be split, so of its rules only the first is among them.
    """
    own = {int(rule.place[-1]) for rule in policy.rules if not rule.source}
    import_indexes = (index for index in count() if index not in own)
    index_of_source = [index for size in import_sizes(policy) for index in [next(import_indexes)] * size]
    first: dict[int, str] = {}
    for rule in policy.rules:
        first.setdefault(index_of_source[rule.source - 1] if rule.source else int(rule.place[-1]), rule.id)
    return {rule_id: index for index, rule_id in first.items()}


def position(policy: Policy, before: str) -> int | None:
    """Return the index in `rules:` that is just ahead of a rule, or None for the last place."""
    if not before:
        return None
    if (index := places(policy).get(before)) is not None:
        return index
    if any(rule.id == before for rule in policy.rules):
        raise InvalidInput(f"The rule {before!r} is inside an import. Edit the policy that it comes from.")
    raise InvalidInput(f"The text has no rule {before!r} any more.")


def unused_id(edit: Edit, words: str) -> str:
    stem = slugify(words.replace("_", "-"), allow_unicode=True)[:MAX_MADE_UP_ID]
    try:
        taken = {rule.id for rule in edit.policy.rules} | {limit.id for limit in edit.policy.limits}
    except PolicyError:
        return stem
    return next(name for n in count(1) if (name := stem if n == 1 else f"{stem}-{n}") not in taken)


def allowing(edit: Edit, tool: str, agent: str) -> dict[str, Any]:
    """A rule for exactly this tool and agent. Agents choose tools' names, so `*` must not become a glob."""
    when = {"tool": _exactly(tool)} | ({"actor": _exactly(agent)} if agent else {})
    words = f"allow {tool} for {agent}" if agent else f"allow {tool}"
    return {"id": unused_id(edit, words), "when": when, "decision": "allow"}


def _exactly(name: str) -> dict[str, str]:
    """A name such as `$args.x` must not become a reference."""
    return {"regex": f"^{re.escape(name)}$"} if any(texts_in(name)) else {"eq": name}
