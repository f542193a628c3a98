"""The admin API for policies. `custos policy publish` and `list` call it too."""

from collections import deque
from datetime import datetime

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict

from accounts.api import Body, endpoint
from accounts.models import ROLES
from accounts.permissions import Actor, require_role, require_scope
from custos.errors import InvalidInput, NotFound
from custos.policy import Policy, lint, load_policy
from custos_base.db import write
from policies import actions, checks, store
from policies.importers import ImportGraph
from policies.imports import StoredImports, references
from policies.models import StoredPolicy
from policies.source_text import as_text

HISTORY_SHOWN = 100


class PolicyInfo(Struct):
    id: str
    #: Of the version in force.
    hash: str
    #: The policies of which it imports an older version than the one in force.
    outdated_imports: list[str]
    input_log_days: int | None


class PolicyList(Struct):
    items: list[PolicyInfo]


class PublicationInfo(Struct):
    hash: str
    by: str
    note: str
    rollback: bool
    at: datetime


class PolicyDetail(PolicyInfo):
    source: str
    importers: list[str]
    #: The latest publications, newest first.
    history: list[PublicationInfo]


class NewVersion(Body):
    #: The policy's text. Its imports name stored policies.
    source: str | None = None
    #: In place of `source`: the policy's file, then the files that it imports, in the order read.
    files: list[bytes] = []
    note: str = ""
    #: If given, publishing is refused unless this hash is in force. It is empty for a new policy.
    base: str | None = None
    with_importers: bool = False


class PublishedVersion(Struct):
    id: str
    hash: str
    changed: bool
    lint: list[str]
    #: What is amiss on this installation, such as a quorum that nobody can reach.
    warnings: list[str]
    #: The importers that still hold an older version.
    left_behind: list[str]


class PolicyChange(Body):
    #: An earlier version to roll back to.
    hash: str | UnsetType = UNSET
    note: str = ""
    input_log_days: int | UnsetType | None = UNSET


@endpoint("GET", "policies")
def list_policies(user: Actor) -> PolicyList:
    """List the policies."""
    require_role(user, *ROLES)
    graph = ImportGraph()
    return PolicyList([_describe(stored, graph) for stored in StoredPolicy.objects.order_by("name")])


@endpoint("GET", "policies/<path:name>")
def show_policy(user: Actor, name: str) -> PolicyDetail:
    """Show a policy's text in force, and its history."""
    require_role(user, *ROLES)
    return _detail(name)


@endpoint("PUT", "policies/<path:name>")
def publish_policy(user: Actor, name: str, body: NewVersion) -> PublishedVersion:
    """Publish a version of a policy, if it loads and its tests pass."""
    require_role(user, "admin")
    if (body.source is None) == (not body.files):
        raise InvalidInput("send either `source` or `files`")
    if body.source is None:
        policy, files = _from_files(name, body.files), references(body.files[0])
    else:
        imports = StoredImports(store.current_hash(name))
        policy, files = imports.load(body.source, name), list(imports.files)
    if policy.id != name:
        raise InvalidInput(f"the policy's id is {policy.id!r}, but the address names {name!r}")
    _, changed = actions.publish_loaded(
        policy, by=user, note=body.note, base=body.base, files=files, with_importers=body.with_importers
    )
    warnings, left_behind = checks.installation_warnings(policy), ImportGraph().left_behind(name)
    return PublishedVersion(name, policy.hash, changed, [*map(str, lint(policy))], warnings, left_behind)


@endpoint("PATCH", "policies/<path:name>")
def change_policy(user: Actor, name: str, body: PolicyChange) -> PolicyDetail:
    """Roll a policy back to an earlier version, or switch its input log."""
    require_role(user, "admin")
    with write():
        if body.hash is not UNSET:
            if store.version(body.hash).policy.name != name:
                raise NotFound("this policy has no version with this hash")
            actions.roll_back(body.hash, by=user, note=body.note)
        if body.input_log_days is not UNSET:
            require_scope(user, "policies")  # A token for publishing one policy can't have arguments kept.
            actions.set_input_log(name, body.input_log_days, by=user)
    return _detail(name)


ENDPOINTS = [list_policies, show_policy, publish_policy, change_policy]


def _from_files(name: str, files: list[bytes]) -> Policy:
    imported = deque(files[1:])

    def next_file(_: str) -> bytes:
        if not imported:
            raise NotFound("it is not among `files`")
        return imported.popleft()

    policy = load_policy(files[0], name=name, resolve=next_file)
    if imported:
        raise InvalidInput("`files` has more than the policy imports")
    return policy


def _describe(stored: StoredPolicy, graph: ImportGraph) -> PolicyInfo:
    outdated = graph.outdated.get(stored.name, [])
    return PolicyInfo(stored.name, stored.current_hash, outdated, stored.keep_inputs_days)


def _detail(name: str) -> PolicyDetail:
    stored, graph = store.named(name), ImportGraph()
    latest = stored.history.order_by("-pk")[:HISTORY_SHOWN]
    return PolicyDetail(
        **asdict(_describe(stored, graph)),
        source=as_text(store.version(stored.current_hash).source),
        importers=graph.importers(name),
        history=[PublicationInfo(each.hash, each.by, each.note, each.rollback, each.at) for each in latest],
    )
