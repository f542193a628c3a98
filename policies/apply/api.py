"""The endpoint that `custos apply` calls."""

import time
from collections.abc import Iterable
from datetime import timedelta
from functools import cache
from operator import call

from django.db import transaction

from accounts.actions import lock_all_agents
from accounts.api import endpoint
from accounts.models import User
from accounts.permissions import Actor, require_role, require_scope
from accounts.users.actions import locking_users
from custos.errors import InvalidInput
from custos.policy import lint
from custos.text import one_line
from policies import actions, checks, diffs, simulations, store
from policies.apply.agents_and_groups import match_agents, match_groups, without_a_key
from policies.apply.loading import FolderPolicy, load_policies
from policies.apply.shapes import AppliedFolder, Change, Folder
from policies.importers import ImportGraph
from policies.imports import as_referenced

AREAS = {"policies", "agents", "groups"}
#: For all of a dry run's previews together. The command waits a minute for its answer.
PREVIEW_SECONDS = 30


@endpoint("POST", "apply")
def apply_folder(user: Actor, body: Folder) -> AppliedFolder:
    """Make policies, agents and groups match a folder in one transaction, if the policies' tests pass."""
    require_role(user, "admin")
    scopes = user.token.scopes if isinstance(user, User) and user.token else ()
    if not AREAS & {scope.partition("/")[0] for scope in scopes}:
        require_scope(user, "policies")
    if not body.files and body.agents is None and body.groups is None:
        raise InvalidInput("the folder holds no policies, agents or groups in .yaml, .yml or .json files")
    checks.require_usable_note(body.note)
    policies = load_policies(body.files)
    in_force = store.current_hashes([each.policy.id for each in policies])
    changed = [each for each in policies if each.policy.hash != in_force.get(each.policy.id)]
    for each in changed:
        require_scope(user, f"policies/{each.policy.id}")
    _test(policies)
    warnings = [str(problem) for each in changed for problem in lint(each.policy)]
    meanings = checks.changes_of_meaning([each.policy.id for each in changed])
    warnings += [f"{name}: {warning}" for name, warning in meanings.items()]

    # A dry run does the same and rolls it back, so it meets every refusal that the real run would.
    with locking_users():
        lock_all_agents()  # In the order that batches of calls lock them, so that neither waits for ever.
        changes = [_publish(each, in_force.get(each.policy.id, ""), body.note, user) for each in changed]
        if body.groups is not None:
            changes += match_groups(body.groups, prune=body.prune, by=user)
        if body.agents is not None:
            changes += match_agents(body.agents, prune=body.prune, by=user)
        if body.dry_run:
            warnings += _installation_warnings(policies, body.agents or (), user)
            transaction.set_rollback(True)

    if body.dry_run:
        _add_previews(changed, changes, timedelta(seconds=body.preview_seconds))
    else:
        warnings += _installation_warnings(policies, body.agents or (), user)
    if body.dry_run or not body.show_keys:
        for change in changes:
            change.key = None
    return AppliedFolder(changes, sum(len(each.policy.tests) for each in policies), warnings)


def _test(policies: list[FolderPolicy]) -> None:
    """Raise with the failures of every policy, so that one run of CI shows them all."""
    failures = []
    for each in policies:
        try:
            checks.require_usable_name(each.policy.id)
            checks.require_passing_tests(each.policy)
        except InvalidInput as error:
            failures.append((f"{one_line(each.path)}: {error}", error.code))
    if failures:
        raise InvalidInput("\n".join(message for message, _ in failures), code=failures[0][1])


def _publish(each: FolderPolicy, base: str, note: str, by: Actor) -> Change:
    actions.publish_checked(each.policy, each.file_imports, by=by, note=note, base=base)
    return Change("change" if base else "add", "policy", each.policy.id, each.policy.hash)


def _installation_warnings(policies: list[FolderPolicy], agents: Iterable[str], user: Actor) -> list[str]:
    """Return what is amiss once the folder is applied, for the policies and agents that the token covers."""
    token = user.token if isinstance(user, User) else None
    read: checks.Reader = cache(call)
    found = []
    for _, policy, _ in policies:
        if token is None or token.covers(f"policies/{policy.id}"):
            found += [f"{policy.id}: {warning}" for warning in checks.installation_warnings(policy, read)]
            found += [
                f"{name} still imports an older version of {policy.id}, until it is published again"
                for name in read(ImportGraph).left_behind(policy.id)
            ]
    return found + [
        f"agent {name} has no working key; `custos agent key NAME` makes one"
        for name in without_a_key(agents)
        if token is None or token.covers(f"agents/{name}")
    ]


def _add_previews(changed: list[FolderPolicy], changes: list[Change], period: timedelta) -> None:
    """Give each policy's change its diff and its preview. `changes` begins with those of `changed`."""
    deadline = time.monotonic() + PREVIEW_SECONDS
    previews = simulations.previews_at_once((each.policy for each in changed), period, deadline)
    for (_, policy, _), change in zip(changed, changes, strict=False):
        base = store.current_hash(policy.id)
        change.diff = diffs.between(store.version(base).sources if base else (), as_referenced(policy))
        change.preview = previews.get(policy.id)
