"""The git commands that reach other repositories."""

import re

from custos.shell.invocation import Invocation, names_a_release
from custos.shell.specs import Table
from custos.shell.values import has_marker, has_unknown

_TAG = re.compile(r"refs/tags/.*|(?:.*[/@-])?v?[0-9]+\.[0-9]+.*|v[0-9]+|tag")


def _set_remote(call: Invocation) -> None:
    call.files("write", [".git/config"])


def _remote(call: Invocation) -> dict[str, str]:
    """Returns the fields of the remote that is named, or of the default one."""
    places = call.findings.places
    name = call.operands[0] if call.operands else ""
    is_own = places.place(call.cwd) == "workspace" and (not name or name in places.remotes)
    return {"remote": name, "place": "remote" if is_own else "outside"}


def _fetch(call: Invocation) -> None:
    call.add("fetch", **_remote(call))
    if any(refspec.startswith("+") and ":refs/remotes/" not in refspec for refspec in call.operands[1:]):
        call.add("discard", detail="it overwrites a local branch")


def _push(call: Invocation) -> None:
    remote = _remote(call)
    if call.has("--dry-run", "-n"):
        call.add("fetch", **remote)
        return
    for refspec in call.operands[1:] or ["HEAD"]:
        source, colon, target = refspec.removeprefix("+").partition(":")
        branch = call.branch() if not colon and source in ("HEAD", "@") else target or source
        branch = branch.removeprefix("refs/").removeprefix("heads/")
        if has_marker(branch) or not re.fullmatch(r"[\w./+#@-]+", branch) or branch == "HEAD":
            call.unknown("it is not known which branch is pushed")
        is_release = (
            call.has("--tags", "--follow-tags") or _TAG.fullmatch(branch) or branch.startswith("tags/")
        )
        label = "release" if is_release or branch == "gh-pages" or _is_release_branch(branch) else ""
        if branch.lower() in call.findings.places.default_branches or call.has("--all", "--mirror"):
            label = "default_branch"
        call.add("change_remote", branch=branch, label=label, **remote)
        forced = call.has("-f", "--force", "--force-with-lease", "--mirror", "-d", "--delete", "--prune")
        if forced or refspec.startswith(("+", ":")):
            call.add("discard", branch=branch, label=label, detail="it overwrites or deletes a remote branch")


def _is_release_branch(branch: str) -> bool:
    first = branch.partition("/")[0]
    return first.isalpha() and (names_a_release(first) or first in ("trunk", "develop", "stable"))


def _clone(call: Invocation) -> None:
    source = call.operands[0] if call.operands else ""
    call.add("fetch", place="outside", remote=source)
    if "::" in source or has_unknown(source):
        call.unknown("the address may make git run a program")
    call.files("write", call.operands[1:] or ["."])


_READS = "repository:read -*"
_FETCH = (
    "-q -v -p -t -n --all --prune --tags --no-tags --quiet --verbose --depth= --unshallow --deepen= "
    "-j= --jobs= --no-recurse-submodules --prune-tags:discard --filter= --progress --no-stat "
    "--dry-run -f:discard --force:discard"
)
TABLE: Table = {
    "git remote": "repository:read -v --verbose",
    "git remote get-url": _READS,
    "git remote show|update|prune": ("-n", _fetch),
    "git remote add|set-url|remove|rm|rename": ("-*", _set_remote),
    "git submodule": "repository:read",
    "git submodule status|summary": _READS,
    "git submodule init|sync": "repository:write --recursive",
    "git submodule update": "repository:write fetch:remote --init --recursive --depth= -q --quiet",
    "git lfs pull|fetch": "repository:write fetch:remote",
    "git lfs ls-files|status": _READS,
    "git fetch": (f"repository:write {_FETCH}", _fetch),
    "git pull": (
        f"repository:write {_FETCH} -r --rebase --no-rebase --ff --ff-only --no-ff --no-edit --autostash "
        "--no-commit --stat -X= --allow-unrelated-histories",
        _fetch,
    ),
    "git ls-remote": ("-h -t -q --heads --tags --refs --symref --exit-code", _fetch),
    "git push": (
        "-u -q -v -n -f -d --set-upstream --quiet --verbose --porcelain --progress --dry-run --force "
        "--force-with-lease --force-if-includes --delete --prune --all --mirror --tags --follow-tags",
        _push,
    ),
    "git clone": ("-q -b= --depth= --branch= --quiet --single-branch --filter=", _clone),
}
