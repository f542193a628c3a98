"""The git commands that work on the local repository."""

import re
from typing import Literal

from custos.shell.findings import Diff
from custos.shell.invocation import Invocation
from custos.shell.programs.text import GIT_GREP, note_patch
from custos.shell.specs import Table
from custos.shell.values import (
    DEEP,
    LISTED,
    LOGGED,
    NAME,
    NUMBER,
    STAR,
    TEXT,
    as_glob,
    has_marker,
    shown,
)

_HARMLESS_SETTING = re.compile(
    r"(?:user\.(?:name|email)|color\.\w+|advice\.\w+|core\.(?:quotepath|autocrlf)|init\.defaultbranch"
    r"|(?:commit|tag)\.gpgsign|pull\.(?:rebase|ff)|diff\.(?:renames|noprefix|algorithm)|merge\.conflictstyle"
    r"|core\.(?:filemode|safecrlf|longpaths)|log\.(?:date|decorate)|gc\.auto|rebase\.autostash)(?:=.*)?"
    r"|(?:core\.(?:editor|pager)|sequence\.editor)=(?:true|cat|:|)",
    re.IGNORECASE,
)
_REVISION = re.compile(rf"[\w{NAME}@][\w{NAME}/.~^@{{}}-]*")
_NAMES_ONLY = (
    "--stat",
    "--name-only",
    "--name-status",
    "--numstat",
    "--shortstat",
    "--quiet",
    "-s",
    "--no-patch",
)
_PATCH_OPTIONS = (
    "--patch",
    "--color-words",
    "--word-diff",
    "--diff-merges",
    "--remerge-diff",
    "--dd",
    "--check",
)
_LIST_COMMITS = ("git log", "git stash list", "git stash show", "git reflog", "git whatchanged")
_CHOOSE_COMMITS = (
    *("--format", "--pretty", "--oneline", "-n", "--grep", "--all", "--reverse", "--no-merges", "--merges"),
    *("--first-parent", "--author", "--since", "--until", "--diff-filter", "--follow", "--max-count", "-S"),
)
_SHOW_NAMED_FILES = ("git blame", "git annotate", "git cat-file")


def _settings(call: Invocation) -> None:
    """Checks the options before the subcommand."""
    for setting in call.values("-c"):
        if not _HARMLESS_SETTING.fullmatch(setting):
            call.unknown("the setting may make git run a program")


def _paths(call: Invocation) -> list[str]:
    """Returns the operands as paths: `HEAD:a/b` as `a/b`. A revision reads as a harmless relative path."""
    paths = []
    for operand in call.operands:
        if operand.startswith((":!", ":^", ":(exclude")):
            continue
        path = re.sub(r"^:\([^)]*\)|^:/(?!.*:)|^.*:", "", operand)
        if ":" in operand or not _REVISION.fullmatch(operand) or NAME not in operand:
            paths.append(as_glob(path) or ".")
    return paths


def _show(call: Invocation) -> None:
    shows_lines = call.has(
        "-p", "-u", "--patch", "-U", "--unified", "-L", "-c", "--cc", "--word-diff", "--binary"
    )
    shows_lines |= any(name.startswith(_PATCH_OPTIONS) for name, _ in call.arguments.options)
    lists = not shows_lines and (call.has(*_NAMES_ONLY) or call.name in _LIST_COMMITS)
    if call.name in ("git show", "git cat-file") and any(":" in operand for operand in call.operands):
        lists = False
    call.files("list" if lists else "read", _paths(call))
    if not lists and call.name in ("git show", "git log"):  # a folder's history holds its files' lines
        for path in set(_paths(call)) - {"."}:
            call.findings.search(call.cwd, path, skips_ignored=True)
    is_one_file = call.operands and all(":" in operand[1:] for operand in call.operands)
    if not lists and call.name not in _SHOW_NAMED_FILES and not call.has("--no-index") and not is_one_file:
        _note_diff(call, call.name.removeprefix("git "))
    call.files("read", [value.rpartition(":")[2] for value in call.values("-L") if call.name == "git log"])
    if call.has("--no-index"):
        for operand in call.operands:
            call.findings.search(call.cwd, operand)
    are_named = all(":" in operand or operand.startswith("HEAD") for operand in call.operands)
    if call.name == "git cat-file" and not are_named and not call.has("-t", "-e", "-s"):
        call.unknown("the object may be any file")
    if call.name == "git diff" and call.has("--name-only"):
        _list_files(call)
    elif call.name == "git log" and all(name in _CHOOSE_COMMITS for name, _ in call.arguments.options):
        formats = [value or name for name, value in call.arguments.options if name in _CHOOSE_COMMITS[:3]]
        if formats and formats[-1] in ("%H", "%h", "format:%H", "format:%h", "--oneline"):
            call.output = LOGGED if formats[-1] == "--oneline" else NAME


def _note_diff(call: Invocation, command: str) -> None:
    options = [name + "=" * bool(value and name[1] == "-") + value for name, value in call.arguments.options]
    operands = list(call.operands)
    if call.arguments.before_dashes is not None:
        operands.insert(call.arguments.before_dashes, "--")
    earlier = {
        effect.part
        for effect in call.findings.effects
        if effect.kind == "write" and effect.program in ("git", "gh", "glab")
    }
    only_commits = all(re.search(r"\bgit (?:add|commit)\b", part) for part in earlier)
    after: Literal["commit", "anything"] = "commit" if only_commits else "anything"
    call.findings.diff(Diff(call.cwd, command, (*options,), (*operands,), after if earlier else ""))


def _status(call: Invocation) -> None:
    if call.has("-v", "--verbose"):
        call.findings.diff(Diff(call.cwd, "diff", ("--cached",), (), "commit"))


def _format_patch(call: Invocation) -> None:
    _note_diff(call, "format-patch")


def _list_files(call: Invocation) -> None:
    globs = [as_glob(operand) for operand in call.operands]
    ending = globs[0] if len(globs) == 1 and globs[0].startswith(STAR) and "/" not in globs[0] else STAR
    if all(name not in ("--format", "--line-prefix") for name, _ in call.arguments.options):
        call.output = f"./{DEEP}/{ending}{LISTED}"


def _name(call: Invocation) -> None:
    """Follows commands that print the name of a commit, a branch or a folder."""
    call.files("read", [operand.partition(":")[2] for operand in call.operands if ":" in operand])
    places = call.findings.places
    if call.args == ["--show-toplevel"]:
        call.output = places.root(call.cwd) or TEXT
    elif call.args in (["--abbrev-ref", "HEAD"], ["--show-current"]):
        call.output = call.branch() or NAME
    elif all(map(_REVISION.fullmatch, call.operands)) and all(
        name
        in (
            "--max-parents",
            "--fork-point",
            "--quiet",
            "--short",
            "--verify",
            "--abbrev-ref",
            "--count",
            "--tags",
            "--abbrev",
            "--always",
            "-n",
            "-q",
        )
        for name, _ in call.arguments.options
    ):
        call.output = NUMBER if call.has("--count") else NAME


def _branch(call: Invocation) -> None:
    deletes = call.has("-d", "--delete")
    if call.has("-D", "-M", "-C", "-f", "--force") or (deletes and call.name == "git tag"):
        call.add("discard", detail="it deletes or moves a branch or tag that may hold the only copy")
    changes = deletes or call.has("-m", "--move", "-u", "--set-upstream-to", "--unset-upstream")
    call.files("write" if changes or (call.operands and not call.has("-l", "--list")) else "list", ["."])
    if call.has("-m", "-M", "--move") and call.name == "git branch":
        call.switch_branch(TEXT)
    elif call.has("--show-current"):
        _name(call)


def _checkout(call: Invocation) -> None:
    operands, dashes = call.operands, call.arguments.before_dashes
    created = call.values("-b", "-c", "-B", "-C", "--create", "--orphan")
    if call.has("-f", "--force", "--discard-changes", "-B", "-C"):
        call.add("discard", detail="it overwrites changes or a branch")
    if call.name == "git switch" or created:
        paths = []
    elif dashes is not None or len(operands) > 1:
        paths = operands[dashes:] if dashes is not None else operands
    else:  # one word is a branch or a file: the disk tells which, or else its look
        looks_like_file = r"(?:^|/)\.|/$|\.[A-Za-z]\w*$|^:|[*?]|^(?:src|lib|app|tests?|docs)$|file$"
        paths = [
            word
            for word in operands
            if re.search(looks_like_file, shown(word)) or call.findings.exists(call.cwd, word)
        ]
    if paths:
        _overwrite(call, paths)
    else:
        target = (created or operands or [TEXT])[0]
        is_local = not call.has("-t", "--track", "--detach") and target[:1] not in "-@"
        call.switch_branch(target if created or is_local else TEXT)


def _overwrite(call: Invocation, paths: list[str]) -> None:
    call.files("write", [as_glob(path) for path in paths])
    if not call.has("--ours", "--theirs") or "." in paths:  # those settle a conflict
        call.add("discard", detail="it overwrites changes that are not committed")


def _restore(call: Invocation) -> None:
    if not call.has("--staged", "-S") or call.has("--worktree", "-W"):
        _overwrite(call, call.operands)


def _add(call: Invocation) -> None:
    # A secret that is staged is shown by `git diff --cached`, and sent by the next push.
    for path in _paths(call):
        is_secret = call.findings.places.label("/" + path, "", "read")
        call.files("read" if is_secret else "list", [path])
        if call.has("-f", "--force"):
            call.findings.search(call.cwd, path)


def _remove(call: Invocation) -> None:
    if not call.has("--cached"):
        call.files(
            "delete",
            _paths(call),
            whole_folder=call.has("-f", "--force") and (call.has("-r") or any(map(has_marker, _paths(call)))),
        )


def _move(call: Invocation) -> None:
    call.run(["mv", "--", *call.operands])


def _clean(call: Invocation) -> None:
    if not call.has("-n", "--dry-run"):
        call.add("discard", detail="it deletes files that git does not track")


def _rebase(call: Invocation) -> None:
    if len(call.operands) > 1:
        call.switch_branch(call.operands[1])


def _apply(call: Invocation) -> None:
    if call.has("--apply") or not call.has("--check", "--stat", "--numstat"):
        note_patch(call)


def _config(call: Invocation) -> None:
    operands = call.operands[call.operands[:1] == ["get"] :]
    if call.has("-l", "--list", "--get-regexp") or operands == ["list"]:
        return
    if len(operands) == 1 and not call.has("--unset"):
        if re.search("token|password|header|credential", operands[0], re.IGNORECASE):
            call.add("read", label="secret", detail="a credential in git's settings")
    elif call.has("--global", "--system"):
        call.files("write", [call.findings.places.home + "/.gitconfig"])
    elif not operands or not _HARMLESS_SETTING.fullmatch(operands[0]):
        call.files("write", [".git/config"])


_READS, _WRITES = "repository:read -*", "repository:write -*"
_DIFF = (
    f"{_READS} -n= -S= -G= -L= -O=read --grep= --author= --since= --until= --after= --before= --output=write "
    "--skip= --max-count= --diff-filter= -U~ --text --ext-diff! --textconv! "
    "--filters! --contents=read --stdin! --batch! --batch-all-objects! "
    "--show-signature!"
)
_MESSAGE = "-m= --message= -F=read --file=read"
_MERGE = f"{_WRITES} {_MESSAGE} -X= --strategy-option= -s! --strategy!"
TABLE: Table = {
    "git": ("-C=folder -c= -P --no-pager --no-optional-locks", _settings),
    "git status": (f"{_READS} --verbose", _status),
    "git ls-tree|check-ignore|check-attr|shortlog|show-ref|show-branch|for-each-ref|count-objects|"
    "name-rev|cherry|fsck|check-ref-format|merge-tree|version": f"{_READS} --output=write",
    "git diff|log|show|blame|annotate|cat-file|diff-tree|diff-index|diff-files|whatchanged|range-diff": (
        _DIFF,
        _show,
    ),
    "git ls-files": (f"{_READS} -X=read", _list_files),
    "git rev-parse|merge-base|rev-list|describe": (f"{_READS} --output=write", _name),
    "git symbolic-ref": "repository:read <text> <unknown> -q --short --quiet",
    "git grep": GIT_GREP,
    "git reflog": (f"{_DIFF} -p! -u! --patch!"),
    "git reflog expire|delete|drop": "discard -*",
    "git reflog *": (_DIFF, _show),
    "git add|stage": (f"{_WRITES} --pathspec-from-file!", _add),
    "git commit": f"{_WRITES} {_MESSAGE} -t=read --template=read --author= --date= -C= -c= --trailer=",
    "git merge": _MERGE,
    "git cherry-pick|revert": f"{_WRITES} -m= -X= --strategy!",
    "git rebase": (f"{_WRITES} --onto= -X= -x! --exec! -s! --strategy!", _rebase),
    "git reset": "repository:write -q -N --soft --mixed --keep --quiet --hard:discard --merge:discard",
    "git branch": (
        "-a -r -v -l -d -D -m -M -C -f -q -t -u= --all --remotes --verbose --list --delete --move --force "
        "--track --show-current --contains --no-contains --merged --no-merged --points-at= --sort= "
        "--color --column --format= --no-color --set-upstream-to= --unset-upstream --no-track --quiet -i "
        "--abbrev= --no-column",
        _branch,
    ),
    "git tag": (
        f"{_MESSAGE} -a -l -d -f -n~ --list --delete --force --contains --points-at= --sort= --merged "
        "--format= --annotate --no-merged --no-contains --column",
        _branch,
    ),
    "git checkout|switch": (
        "repository:write -b= -B= -c= -C= --create= --orphan= -f -q -t --force --discard-changes --quiet "
        "--track --no-track --detach --ours --theirs --no-guess",
        _checkout,
    ),
    "git restore": ("repository:write -S -W -q -s= --staged --worktree --source= --ours --theirs", _restore),
    "git rm": ("repository:write -r -f -q --force --cached --quiet --ignore-unmatch", _remove),
    "git mv": ("repository:write -f -k -v --force --verbose", _move),
    "git clean": ("-n -f -d -x -X -q --dry-run --force -e=", _clean),
    "git apply|am": (
        "repository:read <read> -R -v -3 -p= --check --stat --numstat --cached --index --3way --reject "
        "--reverse --verbose --whitespace= --ignore-whitespace --recount --summary",
        _apply,
    ),
    "git format-patch": (
        f"{_WRITES} -o=write --output-directory=write --output=write",
        _format_patch,
    ),
    "git stash": "repository:write -u -q -k -m= --include-untracked --keep-index --staged",
    "git stash push|save|pop|apply": f"{_WRITES} -m= -a! --all!",
    "git stash list|show": (_DIFF, _show),
    "git stash branch": ("repository:write", lambda call: call.switch_branch(TEXT)),
    "git rerere status|remaining": "repository:read",
    "git help": "-a -g",
    "git stash drop|clear": "discard -*",
    "git init": "repository:write <write> -q -b= --quiet --initial-branch=",
    "git worktree list|prune": _READS,
    "git worktree add": "repository:write <write> <text> -b= -q --quiet -d --detach --track --no-track",
    "git worktree remove": "<delete> -f:discard --force:discard",
    "git bisect start|good|bad|skip|reset|log": (_WRITES, lambda call: call.switch_branch(TEXT)),
    "git bisect run": "repository:write <command>",
    "git config": (
        "repository:read -l --list --get --get-all --get-regexp --local --global --system --show-origin "
        "--unset --bool --show-scope --name-only",
        _config,
    ),
    "git lfs version": "",
    "git patch-id|stripspace": "--stable",
    "git verify-commit|verify-tag|check-mailmap": "repository:read",
    "git hash-object": "<read> --stdin",
    "git notes|sparse-checkout list|show": _READS,
    "git update-index": "repository:write --chmod= --refresh",
    "git gc|prune|filter-branch|filter-repo|update-ref|replace": "discard -*",
    "git credential": "secret -*",
}
