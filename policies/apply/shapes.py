"""The request and the answer of the `apply` endpoint."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from accounts.api import MAX_SECONDS, Body
from policies.diffs import FileDiff
from policies.preview import Preview


class WantedAgent(Body):
    policy: str
    #: Unless it is given, an agent keeps its owner, and a new one belongs to the user who applies.
    owner: str | UnsetType | None = UNSET


class WantedGroup(Body):
    #: Unless they are given, the group keeps its members.
    members: list[str] | UnsetType = UNSET
    #: The policy of its members' personal keys. Unless it is given, that stays as it is.
    policy: str | UnsetType | None = UNSET


class Folder(Body):
    #: The policies and the files that they import, by their paths in the folder.
    files: dict[str, bytes] = {}
    #: By name. With null, no agent is changed or pruned. The same holds for `groups`.
    agents: dict[str, WantedAgent] | None = None
    groups: dict[str, WantedGroup] | None = None
    dry_run: bool = False
    prune: bool = False
    show_keys: bool = False
    note: str = ""
    preview_seconds: Annotated[int, Meta(ge=1, le=MAX_SECONDS)] = 7 * 24 * 3600


class Change(Struct):
    action: Literal["add", "change", "delete", "revoke"]
    kind: Literal["policy", "agent", "group"]
    name: str
    summary: str
    #: A new agent's key, if `show_keys` asked for it.
    key: str | None = None
    #: A dry run gives these two for a policy. `preview` is null if time ran out.
    diff: list[FileDiff] = []
    preview: Preview | None = None


class AppliedFolder(Struct):
    changes: list[Change]
    #: How many of the policies' tests ran. All of them passed.
    tests: int
    warnings: list[str]
